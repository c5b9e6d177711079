"""The things that an English explanation mentions, and what it says of each. They are read by rule."""

import re
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from sofake.metrics.explanation.words import (
    ACCUSATIONS,
    ACTIONS,
    ARTICLES,
    ATTRIBUTES,
    BEFORE_NOUNS,
    COMPARISONS,
    CONJUNCTIONS,
    ERASURES,
    GRAMMAR,
    MARKS,
    NEGATIONS,
    NOT_NAMES,
    PREPOSITIONS,
    REMOVALS,
)
from sofake.schema.claims import places, sentences
from sofake.schema.vocabulary import MEASURE_WORDS, is_adverb

_TOKEN = re.compile(r"[^\W\d_]+(?:-[^\W\d_]+)*(?:'s(?= \w))?|[,;:()]")
_IDIOMS = re.compile(
    r"\b(?:signs?|couple)(?= of\b)|(?<=\bno )signs?\b|\b3d\b"
    r"|\bdead(?= cent)|\bleaves(?= (?:an?|no|the|its|only|behind)\b)"
    r"|(?<=\bit)'s|(?<=\bthere)'s|(?<=\b[tw]hat)'s"
)
"""Words that would be taken for things, where they name none."""
_MEASURE = re.compile(rf"\b(?:{'|'.join(sorted(MEASURE_WORDS))})s? of\b")
"""What is looked for in "a thick slice of bread" is "thick bread"."""
_TAKEN_OUT = re.compile(r"\b(?:(?:in)?painted|(?:air)?brushed|edited|cloned|retouched) (?:away|out(?! of an?))\b")
_DESCRIBES = re.compile(r"\b(?:image|photo|photograph|picture|scene|shot) (?:shows|depicts|features|contains|of)\b")
_REFERS_BACK = re.compile(
    r"\b(?:it|its|they|their|he|his|she|her|here|there)\b|^th(?:at|is) (?:area|part|patch|region|section|spot)\b"
)
_DESCRIPTIVE = re.compile(r"\w{2,}[^e]ed|\w{3,}[^fd]ish|\w{3,}less")
_CLAUSE_ENDS = CONJUNCTIONS | {";", ":"}
_PAUSES = frozenset(",()")
_LINKS = frozenset(("is", "are", "was", "were", "has", "have", "stands", "sits", "lies", "which", "whose", "where"))
_LONGEST_PHRASE = 4


class Role(IntEnum):
    """How directly a text ties a thing to an edit."""

    SCENERY = 0
    """It only sets the scene, as in "The picture shows a sofa"."""
    LANDMARK = 1
    """It follows a preposition, as the sofa does in "The mug on the sofa was added"."""
    SUBJECT = 2


class Mention(NamedTuple):
    phrase: str
    role: Role
    asserted: bool
    """False for what is denied, imagined or said to have been removed, which need not be in the picture."""


def mentions(text: str) -> list[Mention]:
    """Each distinct thing once, in the strongest role that it is given."""
    found: dict[str, Mention] = {}
    is_of_removal = any(map(_tells_of_removal, sentences(text)))
    for sentence, is_scenery in marked_sentences(text):
        for clause in _clauses(sentence):
            has_blamed = is_of_removal or any(mention.role == Role.SUBJECT for mention in found.values())
            # A removal blames what is gone, so the things that can still be seen only say where that was.
            blames_nothing_new = has_blamed and (_is_removal(clause) or not _clause_accuses(clause))
            highest = Role.SCENERY if is_scenery else Role.LANDMARK if blames_nothing_new else Role.SUBJECT
            for phrase, role, asserted in _in_clause(clause):
                earlier = found.get(phrase, Mention(phrase, Role.SCENERY, asserted))
                found[phrase] = Mention(phrase, max(min(role, highest), earlier.role), asserted or earlier.asserted)
    return list(found.values())


def marked_sentences(text: str) -> list[tuple[str, bool]]:
    """Each sentence, and whether it only sets the scene.

    One with no known word of accusation may still accuse: in other words, through a later "It was added", or by telling
    what a removal left behind.
    """
    accusing = {sentence: accuses(sentence) for sentence in sentences(text)}
    others_accuse = any(found and _stands_alone(sentence) for sentence, found in accusing.items())
    return [
        (sentence, not found and (others_accuse or bool(_DESCRIBES.search(sentence))))
        for sentence, found in accusing.items()
    ]


def accuses(sentence: str) -> bool:
    """Whether some clause says that something was forged, with no negation before it."""
    return any(map(_clause_accuses, _clauses(sentence)))


def _stands_alone(accusation: str) -> bool:
    """Whether the sentence itself says what or where, as "It was added" and "Something was erased" do not."""
    if _REFERS_BACK.search(accusation):
        return False
    return bool(places(accusation)) or not _tells_of_removal(accusation)


def _tells_of_removal(sentence: str) -> bool:
    return any(map(_is_removal, _clauses(sentence)))


def _is_removal(clause: list[str]) -> bool:
    return _first_claim(clause) in ERASURES


def _clause_accuses(clause: list[str]) -> bool:
    return _first_claim(clause) in ACCUSATIONS


def _first_claim(clause: list[str]) -> str | None:
    """The first word that accuses or denies."""
    return next((token for token in clause if token in ACCUSATIONS or token in NEGATIONS), None)


def _clauses(sentence: str) -> Iterator[list[str]]:
    plain = _TAKEN_OUT.sub("removed", re.sub(r"\w*n't", " not", sentence))
    plain = _MEASURE.sub("", plain)
    tokens = _TOKEN.findall(_IDIOMS.sub("", plain))
    start = 0
    for position, token in enumerate(tokens):
        if token in _CLAUSE_ENDS:
            yield tokens[start:position]
            start = position + 1
    yield tokens[start:]


def _in_clause(clause: list[str]) -> Iterator[Mention]:
    opens_with_place = bool(clause) and clause[0] in PREPOSITIONS | {"of"}  # as in "Beside the vase stands a mug"
    role, asserted, has_subject = Role.LANDMARK if opens_with_place else Role.SUBJECT, True, False
    before_run = ","
    run: list[str] = []
    for position, token in enumerate([*clause, ","]):
        if token not in NOT_NAMES and token not in _PAUSES and not is_adverb(token):
            run.append(token)
            continue
        for phrase in _phrases(run, before_run):
            is_gone = _is_said_to_be_gone(clause[: position - len(run)], clause[position:])
            is_part = before_run in ("its", "their")  # a model cannot find "its nose" without knowing whose it is
            describes_mark = token in MARKS and before_run != "the"
            yield Mention(phrase, role, asserted and not (is_gone or is_part or describes_mark))
            has_subject |= role == Role.SUBJECT
        before_run, run = token, []
        if has_subject and (token in PREPOSITIONS or token in _LINKS):
            role = Role.LANDMARK
        elif not has_subject and (token in _LINKS or token in _PAUSES):
            role = Role.SUBJECT
        if token in NEGATIONS or token in COMPARISONS:
            asserted = False
        elif token in _PAUSES or (token in PREPOSITIONS and token != "to"):
            asserted = True


def _is_said_to_be_gone(before: list[str], after: list[str]) -> bool:
    """As in "a dog has been erased", and "someone erased the dog"."""
    preceding = next((token for token in reversed(before) if token not in ARTICLES), None)
    following = next((token for token in after if token not in GRAMMAR and not is_adverb(token)), None)
    return preceding in REMOVALS or following in REMOVALS


def _phrases(run: list[str], before: str) -> Iterator[str]:
    """A long run is cut up, so that a list without commas is still looked for piece by piece."""
    if len(run) == 1 and (before not in BEFORE_NOUNS or run[0] in ACTIONS):
        return
    for start in range(0, len(run), _LONGEST_PHRASE):
        phrase = run[start : start + _LONGEST_PHRASE]
        if not all(_names_nothing(word) for word in phrase):
            yield " ".join(dict.fromkeys(phrase))


def _names_nothing(word: str) -> bool:
    """As "greenish", "blurred" and "mid-frame" do not."""
    parts = word.split("-")
    return all(part in ATTRIBUTES or part in NOT_NAMES or _DESCRIPTIVE.fullmatch(part) for part in parts)
