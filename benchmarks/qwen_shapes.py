"""Qwen2.5-VL at its true shapes with random weights, for timing without a download."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from sofake.schema.answers import question

# Text: width, MLP width, layers, heads, key heads, vocabulary, tied embeddings. Vision: layers, width, MLP width.
SHAPES = {
    "3b": ((2048, 11008, 36, 16, 2, 151936, True), (32, 1280, 3420)),
    "7b": ((3584, 18944, 28, 28, 4, 152064, False), (32, 1280, 3420)),
    "tiny": ((256, 128, 2, 2, 1, 1024, True), (2, 64, 32)),  # to try the script itself
}
_SPECIALS = ["<pad>", "<end>", "<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"]
_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:\n{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for c in m.content %}{% if c.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>"
    "{% else %}{{ c.text }}{% endif %}{% endfor %}{% endif %}<end>{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)


def config_of(shape):
    (width, mlp, layers, heads, key_heads, vocabulary, tied), (depth, vision_width, vision_mlp) = SHAPES[shape]
    return transformers.Qwen2_5_VLConfig(
        text_config={
            "hidden_size": width,
            "intermediate_size": mlp,
            "num_hidden_layers": layers,
            "num_attention_heads": heads,
            "num_key_value_heads": key_heads,
            "vocab_size": vocabulary,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]},
            "pad_token_id": 0,
            "eos_token_id": 1,
            "bos_token_id": None,
        },
        vision_config={
            "depth": depth,
            "hidden_size": vision_width,
            "intermediate_size": vision_mlp,
            "num_heads": 16,
            "out_hidden_size": width,
            "fullatt_block_indexes": list(range(7, depth, 8)),
        },
        tie_word_embeddings=tied,
        image_token_id=2,
        video_token_id=3,
        vision_start_token_id=4,
        vision_end_token_id=5,
    )


def save_random_qwen(shape, folder):
    """The model, in bfloat16, with a stand-in tokenizer that cuts the question into whole words."""
    model = transformers.AutoModelForImageTextToText.from_config(config_of(shape), dtype=torch.bfloat16)
    model.generation_config = transformers.GenerationConfig(
        eos_token_id=1, pad_token_id=0, suppress_tokens=[0, 2, 3, 4, 5]
    )
    model.save_pretrained(folder)
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=_SPECIALS, initial_alphabet=alphabet, show_progress=False)
    core.train_from_iterator([question((224, 224)), "user assistant"], trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>", eos_token="<end>")
    parts = transformers.Qwen2VLImageProcessor(), tokenizer, transformers.Qwen2VLVideoProcessor()
    transformers.Qwen2_5_VLProcessor(*parts, chat_template=_TEMPLATE).save_pretrained(folder)
