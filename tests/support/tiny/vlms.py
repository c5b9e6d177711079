"""Tiny vision-language models of each family, with their real classes and processors."""

import numpy as np
import torch
import transformers as t
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from sofake.schema.answers import question, write_answer
from support.pictures import photo

SIDES = {"smolvlm": 64, "qwen2.5": 56, "qwen3": 64}
ANSWERS = [
    write_answer("real", "This is a genuine photograph."),
    write_answer("full_synthetic", "The whole image is generated."),
    write_answer("tampered", "A region in the centre was edited.", (20, 20, 80, 80)),
]

_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:\n{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for c in m.content %}{% if c.type == 'image' %}IMAGE{% else %}{{ c.text }}{% endif %}{% endfor %}"
    "{% endif %}<end>{% endfor %}{% if add_generation_prompt %}assistant:\n{% endif %}"
)
_TEXT = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}


def _tokenizer(specials):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split("\n", "isolated"), pre_tokenizers.ByteLevel(False)]
    )
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<pad>", "<end>", *specials],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator([question((100, 100)), *ANSWERS, "user assistant Forensic finding sure Suspect"], trainer)
    return t.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>", eos_token="<end>")


def _smolvlm():
    tokenizer = _tokenizer(["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"])
    processor = t.Idefics3Processor(
        t.Idefics3ImageProcessor(), tokenizer, chat_template=_TEMPLATE.replace("IMAGE", "<image>")
    )
    config = t.Idefics3Config(
        text_config={
            "model_type": "llama",
            "vocab_size": len(tokenizer),
            "pad_token_id": 0,
            "eos_token_id": 1,
            **_TEXT,
        },
        vision_config={
            "hidden_size": 16,
            "intermediate_size": 32,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "image_size": 64,
            "patch_size": 16,
        },
        scale_factor=2,
        image_token_id=2,
        pad_token_id=0,
    )
    return t.Idefics3ForConditionalGeneration(config), processor


def _qwen(third):
    tokenizer = _tokenizer(["<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"])
    template = _TEMPLATE.replace("IMAGE", "<|vision_start|><|image_pad|><|vision_end|>")
    ids = {"image_token_id": 2, "video_token_id": 3, "vision_start_token_id": 4, "vision_end_token_id": 5}
    rope = {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [2, 3, 3]}
    text = {
        "vocab_size": len(tokenizer),
        "pad_token_id": 0,
        "eos_token_id": 1,
        "bos_token_id": None,
        "rope_parameters": rope,
        **_TEXT,
    }
    vision = {"depth": 2, "hidden_size": 16, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 64}
    if third:
        config = t.Qwen3VLConfig(
            text_config=text | {"head_dim": 16},
            vision_config=vision | {"deepstack_visual_indexes": [0], "num_position_embeddings": 16},
            **ids,
        )
        parts = t.Qwen2VLImageProcessor(patch_size=16), tokenizer, t.Qwen3VLVideoProcessor()
        return t.Qwen3VLForConditionalGeneration(config), t.Qwen3VLProcessor(*parts, chat_template=template)
    config = t.Qwen2_5_VLConfig(text_config=text, vision_config=vision | {"fullatt_block_indexes": [1]}, **ids)
    parts = t.Qwen2VLImageProcessor(), tokenizer, t.Qwen2VLVideoProcessor()
    return t.Qwen2_5_VLForConditionalGeneration(config), t.Qwen2_5_VLProcessor(*parts, chat_template=template)


def save_vlm(family, folder):
    torch.manual_seed(0)
    model, processor = _smolvlm() if family == "smolvlm" else _qwen(family == "qwen3")
    # Like a trained model, it never writes an image token, which would then be taken for a picture.
    model.generation_config = t.GenerationConfig(eos_token_id=1, pad_token_id=0, suppress_tokens=[0, 2, 3, 4, 5])
    if family == "smolvlm":
        _teach_grammar(model, processor)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def _teach_grammar(model, processor):
    """Afterwards its answers are well formed, and have nothing to do with the image."""
    from sofake.models.vlm_families import FAMILIES

    FAMILIES["idefics3"].set_image_size(processor, model.config, 64)
    rng = np.random.default_rng(0)
    optimizer = torch.optim.AdamW([*model.model.text_model.parameters(), *model.lm_head.parameters()], 5e-3)
    findings = ["", " Forensic finding: REAL, 51% sure. Suspect region in the centre: (13,7),(95,64)."]
    for step in range(160):
        prompt = f"user:\n<image>{question((100, 100))}{findings[step % 2][: rng.integers(60, 90)]}<end>assistant:\n"
        image = photo(step).point(lambda value, gain=rng.uniform(0.1, 2): value * gain)  # noqa: B008
        optimizer.zero_grad()
        model(**_lesson(processor, prompt, ANSWERS, [image] * 3)).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()


def teach_brightness(source, folder):
    """Saves a copy of the tiny SmolVLM that sees how bright an image is, and still answers without regard to it.

    A pretrained model can see, and tell words apart, before it is tuned. The grammar alone teaches neither.
    """
    torch.manual_seed(0)
    model, processor = t.AutoModelForImageTextToText.from_pretrained(source), t.AutoProcessor.from_pretrained(source)
    _separate_answers(model, processor.tokenizer)
    probe = torch.nn.Linear(_TEXT["hidden_size"], 1)
    parameters, steps = [*model.parameters(), *probe.parameters()], 80
    optimizer = torch.optim.AdamW(parameters, 3e-3)
    schedule = t.get_linear_schedule_with_warmup(optimizer, 5, steps)
    prompt = f"user:\n<image>{question((100, 100))}<end>assistant:\n"
    # One answer comes twice, so that it is the likeliest for every image. In a tie, brightness might tip the choice.
    answers = [*ANSWERS, ANSWERS[-1]]
    for step in range(steps):
        brightness = torch.tensor([-1.0, 1.0]).repeat_interleave(len(answers))
        images = [shaded_photo(2 * step + bright, bright) for bright in (False, True) for _ in answers]
        lesson = _lesson(processor, prompt, answers * 2, images)
        output = model(**lesson, output_hidden_states=True)
        seen = probe(output.hidden_states[-1])[..., 0]
        errors = (seen - brightness[:, None])[lesson["labels"] != -100]
        optimizer.zero_grad()
        (output.loss + errors.square().mean()).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1)
        optimizer.step()
        schedule.step()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def _separate_answers(model, tokenizer):
    """The answers' first words were always equally likely, so their rows of the output layer are nearly the same.

    LoRA leaves that layer as it is, and could then never make one answer much likelier than the others.
    """
    first_words = next(
        tokens for tokens in zip(*tokenizer(ANSWERS).input_ids, strict=False) if len(set(tokens)) == len(ANSWERS)
    )
    model.lm_head.weight.data[list(first_words)] += 0.3 * torch.randn(len(ANSWERS), _TEXT["hidden_size"])


def shaded_photo(seed, bright):
    return photo(seed, (64, 64)).point(lambda value: value * 0.3 + 175 * bright)


def _lesson(processor, prompt, answers, images):
    """The model's inputs, with labels from the end of the prompt on."""
    texts = [f"{prompt}{answer}<end>" for answer in answers]
    inputs = processor(text=texts, images=[[image] for image in images], padding=True, return_tensors="pt")
    tokens = inputs["input_ids"]
    return {**inputs, "labels": tokens.masked_fill((tokens == 0) | ((tokens == 1).cumsum(1) == 0), -100)}
