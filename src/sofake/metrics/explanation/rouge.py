"""Word overlap between two explanations."""

import re

_MOST_WORDS = 10_000


def rouge_l(prediction: str, reference: str) -> float:
    """The F-measure of the longest common subsequence, on words as `rouge-score` cuts them, without stemming."""
    ours, theirs = (re.findall(r"[a-z0-9]+", text.lower())[:_MOST_WORDS] for text in (prediction, reference))
    if not ours or not theirs:
        return 0.0
    positions: dict[str, int] = {}
    for index, word in enumerate(theirs):
        positions[word] = positions.get(word, 0) | 1 << index
    # One row of the usual table as an integer, whose zero bits mark where the row steps up.
    full = row = (1 << len(theirs)) - 1
    for word in ours:
        matched = row & positions.get(word, 0)
        row = ((row + matched) | (row - matched)) & full
    return 2 * (len(theirs) - row.bit_count()) / (len(ours) + len(theirs))
