"""Likeness of meaning between two explanations: the `css` score."""

import functools
import logging
from collections.abc import Callable, Sequence

logger = logging.getLogger(__name__)

MODEL = "sentence-transformers/all-MiniLM-L6-v2"

Similarity = Callable[[Sequence[str], Sequence[str]], list[float]]


@functools.cache
def load_similarity(name: str) -> Similarity | None:
    """Cosines of mean-pooled embeddings, clipped at 0. None, with a note, where the model cannot be had."""
    try:
        import torch
        from transformers import AutoModel, AutoTokenizer

        tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name, use_safetensors=True)
    except ImportError:
        logger.warning("css is null: it needs torch and transformers. Install them to get it.")
        return None
    except OSError:
        logger.warning("css is null: %s cannot be downloaded. Check the network.", name)
        return None

    def embed(texts: Sequence[str]) -> torch.Tensor:
        inputs = tokenizer(list(texts), padding=True, truncation=True, max_length=256, return_tensors="pt")
        with torch.no_grad():
            summed: torch.Tensor = (model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)
        return summed

    return lambda ours, theirs: torch.cosine_similarity(embed(ours), embed(theirs)).clamp(0, 1).tolist()
