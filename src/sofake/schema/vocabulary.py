"""What an English caption tells by its words alone: a category, and the thing that it is about."""

import itertools
import re


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_KEYWORDS = {
    "face": "face portrait selfie headshot",
    "human": "man men woman women person people boy girl child children baby player astronaut skier surfer chef"
    " lady guy kid toddler teenager couple family bride groom worker cyclist soldier mother father daughter son"
    " policeman policewoman policemen businessman businesswoman businessmen gentleman fisherman fireman officer doctor"
    " nurse teacher student singer musician dancer actor actress athlete runner rider tourist politician president",
    "animal": "animal cat kitten dog puppy bird horse cow sheep elephant bear zebra giraffe fish insect butterfly",
    "food": "food pizza cake sandwich fruit banana apple bread salad meal coffee vegetable",
    "vehicle": "car truck bus train airplane plane boat ship bicycle motorcycle rocket",
    "building": "building house church tower bridge temple pagoda castle city wall",
    "signage": "sign billboard poster banner",
    "plant": "plant flower tree leaf leaves grass",
    "artwork": "painting sculpture statue drawing mural artwork",
    "event": "concert wedding parade festival crowd party",
    "landscape": "landscape mountain beach sea ocean lake river forest field sky sunset desert",
    "object": "",
}
CATEGORIES = tuple(_KEYWORDS)
_CATEGORY_OF = {word: category for category, words in _KEYWORDS.items() for word in words.split()}
_SCENERY = ("building", "plant", "landscape")

_DETERMINERS = word_set("a an the some two three four five six seven eight nine ten several")
_ENDS_A_NAME = _DETERMINERS | word_set(
    """is are was were has have and or that which who with without of in on at by near next to from for under over above
    below behind beside between against along inside outside into around atop through across alongside as during
    its his her , ."""
)
_AFTER_A_PARTICIPLE = word_set("up down out away together warm hot cold fresh")
"""As in "a dog curled up" and "cake served warm"."""
_GROUPS = word_set("group lot bunch variety collection cluster row line pile stack")
_NO_OBJECT = _GROUPS | word_set(
    """image photo photograph picture close-up closeup view shot scene setting background backdrop foreground middle
    center centre front top side pair couple few set room bathroom kitchen bedroom street day object thing item"""
)
MEASURE_WORDS = _GROUPS | word_set("body slice loaf piece")
"""They name a thing only with what follows, as in "a slice of cake" and "a pile of snow"."""
_ADJECTIVES = word_set(
    """large small big tiny tall long round old young dark deep bright clear fluffy shiny smooth colorful colourful
    sleek cozy cosy modern spacious cluttered black white grey gray red yellow green blue purple pink brown gold
    silver sports"""
)
"""They come before a noun and are never one. So does "sports", which would else be taken for a verb or a plural."""
_ADJECTIVE = f"(?:{'|'.join(sorted(_ADJECTIVES))}|orange)"
_LISTED_ADJECTIVE = re.compile(rf"\b{_ADJECTIVE}(?:,? and {_ADJECTIVE} |, (?!an? |the |and |with ))")
"""As in "a large, white cloud" and "a red and white boat", where neither the comma nor the "and" ends the name."""
_NOUNS_IN_ING = ("building", "painting", "drawing", "ceiling", "ring", "earring", "swing", "wing")
_NOUNS_IN_ED = ("bed", "shed", "sled", "seed", "weed", "seaweed")
_IRREGULAR_PARTICIPLES = word_set("held made worn built hung lit seen shown drawn laid cut sat stood")
_IRREGULAR_PLURALS = ("people", "men", "women", "children")
_LONGEST_NAME = 3
_WORD = re.compile(r"[^\W\d_]+")


def words_of(text: str) -> list[str]:
    """Each word, followed by its singular if it looks plural."""
    return [form for word in _WORD.findall(text.lower()) for form in (word, word.removesuffix("s"))]


def proper_names(phrase: str) -> set[str]:
    """Its words that start with a capital, in lower case."""
    return {word.lower() for word in _WORD.findall(phrase) if word[0].isupper() and not word.isupper()}


def is_adverb(word: str) -> bool:
    return bool(re.fullmatch(r"\w+(?:[ndtesghk]|al|ul|ab|ib|ar)ly", word))


def names_a_person(text: str) -> bool:
    return any(_CATEGORY_OF.get(word) == "human" or word in ("selfie", "headshot") for word in words_of(text))


def names_a_face(text: str) -> bool:
    return any(_CATEGORY_OF.get(word) == "face" for word in words_of(text))


def category_of(caption: str) -> str:
    """That of its first keyword. Clocks and toys have faces too, so `face` needs a person."""
    ruled_out = [] if names_a_person(caption) else ["face"]
    subject = main_object(caption.lower()) or ""  # in lower case, since a proper name has a category too
    if not any(word in _CATEGORY_OF for word in words_of(subject)):
        ruled_out += _SCENERY  # a backpack on a tree is no plant
    if subject in _CATEGORY_OF and subject not in _NOUNS_IN_ING:
        caption = re.sub(rf"\w+ (?={subject}\b)", "", caption.lower(), count=1)  # a baby elephant is no human
    categories = (_CATEGORY_OF[word] for word in words_of(caption) if word in _CATEGORY_OF)
    return next((category for category in categories if category not in ruled_out), "object")


def main_object(caption: str) -> str | None:
    """`first_thing`, without its adjectives where its noun is a keyword."""
    name = first_thing(caption)
    noun = name and name.split()[-1]
    return noun if noun in _CATEGORY_OF else name


def first_thing(caption: str) -> str | None:
    """The first thing that it names, as "brass lamp" in "A brass lamp stands by the wall", or else its first keyword.

    It is never a face. So that it is nobody's own name, it must follow a word such as "a", and it loses its
    capitalised words: "a Siamese cat" gives "cat", and "a Dalmatian on a sofa" nothing.
    """
    words = _plain_words(caption)
    _, _, after_first_word = caption.strip().partition(" ")
    capitalised = proper_names(after_first_word) - set(_WORD.findall(caption))  # "a pizza from Pizza Hut" is a pizza
    for position, word in enumerate(words):
        if word not in _DETERMINERS:
            continue
        if thing := _thing_at(words[position + 1 :], is_singular=word in ("a", "an")):
            return _after_proper_names(thing, capitalised)
    common_words = words_of(" ".join(word for word in words if word not in capitalised))
    return next((word for word in common_words if _CATEGORY_OF.get(word, "face") != "face"), None)


def _after_proper_names(name: str, capitalised: set[str]) -> str | None:
    last_words = itertools.takewhile(lambda word: capitalised.isdisjoint(words_of(word)), reversed(name.split()))
    return " ".join(reversed(list(last_words))) or None


def _plain_words(caption: str) -> list[str]:
    """Its words and pauses, without what would be misread as the end of a name, or as a part of one."""
    plain = _LISTED_ADJECTIVE.sub("", caption.lower())
    plain = plain.replace("'s", " ,").replace(" set against ", " against ").replace("close up", "close-up")
    words = re.findall(r"3d|[^\W\d_]+(?:-[^\W\d_]+)*|[,.]", plain)
    return [word for word in words if word not in ("color", "colour")]  # SmolVLM writes "a red color backpack"


def _thing_at(words: list[str], *, is_singular: bool) -> str | None:
    name = _name_at(words, is_singular=is_singular)
    following = words[len(name) :]
    if name and following[:1] == ["of"]:
        if name[-1] in _GROUPS and (members := _members_at(following[1:])):
            name = members
        elif name[-1] in MEASURE_WORDS:
            substance = _name_at(following[1:], is_singular=True)
            return f"{name[-1]} of {substance[-1]}" if _is_object(substance) else None
    return " ".join(name[-_LONGEST_NAME:]) if _is_object(name) else None


def _members_at(words: list[str]) -> list[str]:
    """The name up to its plural noun, as "young people" in "young people walk by"."""
    name = _name_at(words, is_singular=False)
    return next((name[:length] for length, word in enumerate(name, 1) if _is_plural(word)), [])


def _is_plural(word: str) -> bool:
    return word in _IRREGULAR_PLURALS or (_has_added_s(word) and word not in _ADJECTIVES)


def _has_added_s(word: str) -> bool:
    return word.endswith("s") and not word.endswith(("ss", "us", "is", "lens"))


def _is_object(name: list[str]) -> bool:
    if not name:
        return False
    noun = name[-1]
    return noun not in _ADJECTIVES and noun.removesuffix("s") not in _NO_OBJECT and not names_a_face(noun)


def _name_at(words: list[str], *, is_singular: bool) -> list[str]:
    """The noun and its adjectives that these words start with."""

    def is_verb(word: str) -> bool:
        if word.endswith("ing"):
            return word not in _NOUNS_IN_ING
        return word == "shows" or (is_singular and _has_added_s(word))

    name: list[str] = []
    for word in words:
        may_be_verb = bool(name) and name[-1] not in _ADJECTIVES  # not so in "a black sports car"
        if word in _ENDS_A_NAME or (may_be_verb and is_verb(word)):
            break
        name.append(word)
    while name and _is_of_a_verb_phrase(name[-1]):
        name.pop()
    return name


def _is_of_a_verb_phrase(word: str) -> bool:
    return _is_participle(word) or is_adverb(word) or word in _AFTER_A_PARTICIPLE


def _is_participle(word: str) -> bool:
    return word in _IRREGULAR_PARTICIPLES or (word.endswith("ed") and word not in _NOUNS_IN_ED)
