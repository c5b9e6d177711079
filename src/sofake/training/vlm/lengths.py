"""Whether a recipe's limits on tokens can hold the answers of its training view."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from sofake.core.errors import SofakeError

# A policy that is cut off now and then learns to be brief. One that is often cut off on a class learns to avoid it.
_MOST_CUT_SHARE = 0.2


class _RowLength(NamedTuple):
    """In tokens. The prompt's are those of its text alone."""

    label: str
    prompt: int
    answer: int


def answer_tokens(tokenizer: Any, answer: str) -> int:
    """How many tokens a model must generate to give this answer, with the one that ends it."""
    return _tokens(tokenizer, answer) + 1


def check_sequences_fit(view: Any, processor: Any, max_length: int) -> None:
    """Refuse an SFT `max_length` that cuts any row. The label comes last, so it is the first thing to be lost."""
    from trl.trainer.sft_trainer import DataCollatorForVisionLanguageModeling

    # The image and the chat template take as many tokens in every row, so only one image need be read.
    first = next(_row_lengths(view, processor.tokenizer))
    [tokens] = DataCollatorForVisionLanguageModeling(processor)([next(iter(view))])["input_ids"]
    overhead = len(tokens) - first.prompt - first.answer
    lengths = Counter(overhead + row.prompt + row.answer for row in _row_lengths(view, processor.tokenizer))
    if cut := sum(rows for length, rows in lengths.items() if length > max_length):
        raise SofakeError(
            f"`max_length: {max_length}` would cut {cut:,} of the {lengths.total():,} answers: the longest row has "
            f"{max(lengths)} tokens with its image and prompt. Set `max_length: null`."
        )


def check_completions_fit(view: Any, processor: Any, max_completion_length: int) -> None:
    """Refuse a GRPO `max_completion_length` that is too short for answers like those that SFT taught."""
    rows, cut, longest = Counter[str](), Counter[str](), 0
    for row in _row_lengths(view, processor.tokenizer):
        rows[row.label] += 1
        cut[row.label] += row.answer > max_completion_length
        longest = max(longest, row.answer)
    for label in rows:
        if cut[label] > _MOST_CUT_SHARE * rows[label]:
            raise SofakeError(
                f"`max_completion_length: {max_completion_length}` cannot hold {cut[label]:,} of the view's "
                f"{rows[label]:,} {label} answers, and a completion that is cut off earns no reward. "
                f"Raise it to {longest}."
            )


def _row_lengths(view: Any, tokenizer: Any) -> Iterator[_RowLength]:
    for row in view.select_columns(["label", "prompt", "completion"]):
        [prompt], [answer] = row["prompt"], row["completion"]
        yield _RowLength(
            row["label"], _tokens(tokenizer, prompt["content"]), answer_tokens(tokenizer, answer["content"])
        )


def _tokens(tokenizer: Any, text: str) -> int:
    return len(tokenizer.encode(text, add_special_tokens=False))
