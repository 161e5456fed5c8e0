"""Identities, groups and the split, from the folders that images lie in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from coma_torch.data.readers import split_words as words
from coma_torch.data.readers.rows import Listing, Row
from coma_torch.data.readers.split_words import quoted
from coma_torch.runtime.errors import InputError

Place = tuple[str, ...]  # the folders between the root and an image


@dataclass
class _Layout:
    """How to read places.

    Attributes:
        root: The folder below all wrappers.
        depth: How many wrappers there are.
        sides: The split that each folder name stands for.
        side_level: Which folder below the wrappers names the split: 0 or 1. None if none does.
        named: False if the folders are nobody's.
    """

    root: Path
    depth: int = 0
    sides: dict[str, str] = field(default_factory=dict)
    side_level: int | None = None
    named: bool = True


def add_by_layout(listing: Listing, root: Path, placed: Sequence[tuple[Row, Place]], need_identities: bool) -> None:
    """Add each row with the identity, group and split that its place gives.

    Args:
        need_identities: Whether a layout with two readings is refused. If not, its rows name nobody.
    """
    try:
        layout = _find_layout(root, {place: row.path.name for row, place in placed})
    except InputError as error:
        if need_identities:
            raise
        listing.notes.append(f"The folders do not show who is who, so the images have no identities.\n{error}")
        layout = _Layout(root, named=False)
    listing.notes += words.split_notes(layout.sides)
    strays = []
    for row, place in placed:
        folders = list(place[layout.depth :])
        if layout.side_level is not None:
            if not folders:
                strays.append(row.origin)
                continue
            row.split = layout.sides[folders.pop(layout.side_level)]
            if layout.side_level == 0 and folders and _holds_people(folders[0]):  # as in train/train/PERSON
                del folders[0]
        if folders and layout.named:
            row.identity = folders[0]
            row.group = "/".join(folders[:2]) if len(folders) > 1 else ""
        listing.add(row)
    if strays:
        listing.notes.append(f"{len(strays)} images lie outside the split, and were left out.\n{quoted(strays, 10)}")


def _holds_people(folder: str) -> bool:
    """Within a side, a folder such as "unknown" stays a name, since nobody is enrolled under it."""
    return words.names_a_collection(folder) and words.implied_role(folder) != "probe"


def _find_layout(root: Path, samples: dict[Place, str], depth: int = 0) -> _Layout:
    """`samples` holds one file name for each place."""
    samples = {place: name for place, name in samples.items() if place}
    tops = list(dict.fromkeys(place[0] for place in samples))
    nested = any(len(place) > 1 for place in samples)
    if len(tops) == 1 and nested and _is_wrapper(root, tops[0], samples):
        unwrapped = {place[1:]: name for place, name in samples.items()}
        return _find_layout(root / tops[0], unwrapped, depth + 1)
    roles = _roles(tops) if nested or len(tops) > 1 else {}
    if roles:
        return _Layout(root, depth, words.sides_of(roles, str(root)), side_level=0)
    collections = [top for top in tops if words.names_a_collection(top)]
    if collections == tops and not nested:
        return _Layout(root, depth, named=False)
    collections += [place[0] for place in samples if _is_within_a_set(place)]
    if collections:
        raise _parent_folder(root, tops, collections)
    if sides := _sides_within_people(root, list(samples)):
        return _Layout(root, depth, sides, side_level=1)
    return _Layout(root, depth)


def _is_within_a_set(place: Place) -> bool:
    """As orl/images/s1 is, and neither Ann/train/day1 nor Ann/photos/2024."""
    if len(place) < 3 or words.role(place[1]):
        return False
    return words.names_a_collection(place[1]) and not words.names_a_sitting(place[2])


def _is_wrapper(root: Path, top: str, samples: dict[Place, str]) -> bool:
    """Whether the only folder holds people, or a split of them. If not, it is one person's, or one side."""
    if words.surely_a_side(top):
        return False
    if words.names_a_collection(top) or top == root.absolute().name:
        return True
    samples_inside = {place: name for place, name in samples.items() if len(place) > 1}
    inner = list(dict.fromkeys(place[1] for place in samples_inside))
    if any(map(words.names_a_collection, inner)):
        return any(len(place) > 2 for place in samples) or not all(map(words.role, inner))
    if (top,) in samples and len(inner) == 1:
        return False
    if all(map(words.names_a_sitting, inner)):
        return False
    if all(name.startswith(place[1] + "_") for place, name in samples_inside.items()):  # as in LFW: Ann/Ann_0001.jpg
        return True
    raise InputError(
        f"{root} holds only the folder {top!r}, which may be a set of people ({quoted(inner)}) or one person with "
        f"sittings. For people, give {root / top}. For one person, name the sittings by date or as session1, "
        "or give a manifest."
    )


def _roles(names: list[str]) -> dict[str, str]:
    """Each folder's role, if together they are a split."""
    for spellings in (names, _without_shared_words(names)):
        roles = [words.role(word) or words.implied_role(word) for word in spellings]
        spelt_out = any(map(words.surely_a_side, spellings))
        implied = [words.implied_role(word) for word in spellings if words.implied_role(word)]
        if implied and sorted(roles) not in (["gallery", "probe"], ["gallery", "test"]):
            continue  # "people" is a gallery only beside its probes
        if all(roles) and (spelt_out or implied):
            return dict(zip(names, roles, strict=True))
    return {}


def _without_shared_words(names: list[str]) -> list[str]:
    """lfw_train and lfw_test as train and test."""
    parts = [re.split(r"[\W_]+", name) for name in names]
    shared = set(parts[0]).intersection(*parts) if parts else set()
    return ["".join(part for part in own if part not in shared) for own in parts]


def _parent_folder(root: Path, tops: list[str], collections: list[str]) -> InputError:
    sides = [top for top in tops if words.role(top)]
    others = [top for top in tops if top not in sides]
    if len(sides) > 1:
        return InputError(
            f"{root}: the folders {quoted(sides)} look like a split, and {quoted(others)} could be more of it or "
            "people. Keep only train, gallery and probe folders there, or give a manifest."
        )
    return InputError(
        f"{root} holds {quoted(tops)}, of which {collections[0]!r} looks like a set of images and not like a person. "
        "Give the folder that holds one sub-folder per person. If that is a person's name, give a manifest."
    )


def _sides_within_people(root: Path, places: list[Place]) -> dict[str, str]:
    """The split of PERSON/train/image. One such word alone is a sitting's name."""
    inner = list(dict.fromkeys(place[1] for place in places if len(place) > 1))
    roles = {name: words.role(name) for name in inner if words.role(name)}
    if len(set(roles.values())) < 2:
        return {}
    for place in places:
        if len(place) == 1 or place[1] not in roles:
            raise InputError(
                f"{root}: people's folders are split into {quoted(roles)}, but the images in {root.joinpath(*place)} "
                "are on no side. Move them into one, or give a manifest."
            )
    return words.sides_of(roles, str(root))
