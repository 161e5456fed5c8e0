"""The words that name sides of a split and collections of images, in folders and in manifests."""

import re
from collections.abc import Iterable
from functools import lru_cache

from coma_torch.runtime.errors import require

SET_ASIDE = "validation"  # the split of rows that neither fit, enrol nor probe

_ROLES = {
    word: role
    for role, words in {
        "train": "train training trainval",
        "gallery": "gallery galleries enrol enroll enrolment enrollment enrolled reference references",
        "probe": "probe probes query queries",
        "test": "test tests testing eval evaluation holdout heldout",
        SET_ASIDE: "val valid validate validation dev development",
    }.items()
    for word in words.split()
}
_ALSO_NAMES = ("val", "dev")
_FILLER = r"(?:data|sets?|split|images?|imgs?|faces?|photos?|pictures?|pics)*"
_ROLE = re.compile(rf"{_FILLER}({'|'.join(_ROLES)}){_FILLER}")
_KNOWN = re.compile(rf"(?:people|persons|subjects|identities|known|staff|employees|members|users|db|database){_FILLER}")
_UNKNOWN = re.compile(rf"(?:unknowns?|strangers|impost[eo]rs|visitors|unlabell?ed){_FILLER}")
_IMAGES = re.compile(rf"(?:raw|originals?|aligned|cropped|crops|frames|all|archive|loosecrop|lfw)?{_FILLER}")
_SITTING = re.compile(
    r"(?i)\d{4}[-_. ]?\d\d[-_. ]?\d\d.*|(19|20)\d\d([-_. ]\d\d)?"
    r"|(sitting|session|visit|day|week|take|shoot|video|clip|track|cam|camera)s?[-_ ]?(\d*|[a-z])"
)


def squeezed(text: str) -> str:
    """In lower case, and with only letters and digits."""
    return re.sub(r"[\W_]", "", text.lower())


@lru_cache(1024)
def role(word: str) -> str:
    """Train, gallery, probe, test or validation, for any of their usual spellings. Empty for other words."""
    match = _ROLE.fullmatch(squeezed(word)[:100])
    return _ROLES[match[1]] if match else ""


def surely_a_side(word: str) -> bool:
    """Whether a word names a side of a split, and could not be a person's name, as Val and Dev could."""
    return bool(role(word)) and squeezed(word) not in _ALSO_NAMES


def implied_role(word: str) -> str:
    """Gallery for words such as "people", and probe for words such as "strangers". Empty for others."""
    if _KNOWN.fullmatch(squeezed(word)):
        return "gallery"
    return "probe" if _UNKNOWN.fullmatch(squeezed(word)) else ""


def names_a_collection(word: str) -> bool:
    """Whether a folder of this name holds a set of images, and so is nobody's own."""
    letters = squeezed(word)
    return bool(letters and (surely_a_side(word) or implied_role(word) or _IMAGES.fullmatch(letters)))


def names_a_sitting(word: str) -> bool:
    """Whether a folder is named by a date, or as "session 2" is."""
    return bool(_SITTING.fullmatch(word))


def sides_of(roles: dict[str, str], origin: str) -> dict[str, str]:
    """The split of each word, given its role. Test rows probe; validation rows do if nothing else can."""
    word_for = {its_role: word for word, its_role in roles.items()}
    require(
        not {"probe", "test"} <= set(word_for),
        f"{origin}: the split has both {word_for.get('probe')!r} and {word_for.get('test')!r}, and some sets enrol "
        "the latter while others probe with it. Name the sides train, gallery and probe.",
    )
    renamed = {"test": "probe"}
    if "probe" not in word_for and "test" not in word_for:
        renamed[SET_ASIDE] = "probe"
    return {word: renamed.get(its_role, its_role) for word, its_role in roles.items()}


def split_notes(sides: dict[str, str]) -> list[str]:
    """What became of the words that are not ours."""
    others = [word for word, side in sides.items() if side != SET_ASIDE and word.lower() != side]
    aside = [word for word, side in sides.items() if side == SET_ASIDE]
    notes = []
    if others:
        notes.append("The split was read from other words.\n" + ", ".join(f"{w!r} as {sides[w]}" for w in others))
    if aside:
        notes.append("The validation images neither fit, enrol nor probe.")
    return notes


def quoted(words: Iterable[str], most: int = 4) -> str:
    """A few words for a message."""
    listed = [repr(word) for word in words]
    return ", ".join(listed[:most] if len(listed) <= most else [*listed[:most], "..."])
