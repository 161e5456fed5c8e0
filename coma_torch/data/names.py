"""One rule for people's names, wherever they are typed, listed or stored."""

import re
import unicodedata
from collections.abc import Sequence

# NUL, the soft hyphen, zero-width spaces, the byte order mark, and the marks and brackets of text direction.
_INVISIBLE = re.compile("[\0\u00ad\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u206f\ufeff]")
# Joiners shape Arabic and Indic scripts, and emoji. After any other character they do nothing.
_IDLE_JOINERS = re.compile("(?<![\u0600-\u167f\u1700-\u1cff\u2600-\u27bf\ufe0f\U0001f000-\U0001faff])[\u200c\u200d]+")
# The full-width forms of ASCII, which East Asian keyboards type.
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}


def clean_name(text: str) -> str:
    """The spelling that is kept and shown: composed accents, single spaces, and nothing invisible.

    >>> clean_name(" Bob \\N{NO-BREAK SPACE}Ray\\N{ZERO WIDTH SPACE}")
    'Bob Ray'
    """
    if text.isascii() and "\0" not in text:
        return " ".join(text.split())
    visible = _INVISIBLE.sub("", text)
    visible = _IDLE_JOINERS.sub("", visible)
    return unicodedata.normalize("NFC", " ".join(visible.split()))


def name_key(text: str) -> str:
    """Text that is equal for two spellings of one name: those that `clean_name` joins, in any letter case or width.

    >>> name_key("JOSE\\N{COMBINING ACUTE ACCENT}") == name_key("josé")
    True
    """
    decomposed = unicodedata.normalize("NFD", clean_name(text).translate(_NARROW))
    return unicodedata.normalize("NFC", decomposed.casefold())


def case_problems(identities: Sequence[str], origins: Sequence[str]) -> list[str]:
    """One message per row whose clean identity differs from an earlier row's only in letter case."""
    first_spelling: dict[str, str] = {}
    clashes: dict[str, str] = {}
    for identity in dict.fromkeys(identities):
        first = first_spelling.setdefault(name_key(identity), identity)
        if first != identity:
            clashes[identity] = first
    return [
        f"{origin}: the identities {identity!r} and {clashes[identity]!r} differ only in letter case or width. "
        "Spell one person alike, and two people apart."
        for identity, origin in zip(identities, origins, strict=True)
        if identity in clashes
    ]
