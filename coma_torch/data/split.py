"""The seeded split that is made when the user gives none."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Sequence


def seeded_split(
    identities: Sequence[str],
    names: Sequence[str],
    groups: Sequence[str],
    digests: Sequence[int],
    photos: Sequence[int],
    seed: int,
) -> tuple[list[int], list[str]]:
    """Rows and their sides. Half of each person's images train, one of those enrols, and the rest probe.

    Rows of one group, or with one number in `photos`, move as one. The draw depends on identities and file names
    (digests, where there is no file), and not on the order of rows or on their marks. So a folder and its
    manifest split alike.
    """
    unit = _tie_rows([[photo, group] if group else [photo] for photo, group in zip(photos, groups, strict=True)])

    def lot(row: int) -> bytes:
        return hashlib.sha256(repr((seed, identities[row], names[row] or digests[row])).encode()).digest()

    by_person = defaultdict(list)
    for row in sorted(range(len(identities)), key=lot):
        by_person[identities[row]].append(row)
    trains: dict[int, bool] = {}
    enrolled = set()
    for rows in by_person.values():
        units = list(dict.fromkeys(unit[row] for row in rows))
        wanted = (len(units) + 1) // 2 - sum(trains.get(u, False) for u in units)
        for position, free in enumerate([u for u in units if u not in trains]):
            trains[free] = position < wanted
        enrolled.update([row for row in rows if trains[unit[row]]][:1])
    listed = [(row, "train" if trains[unit[row]] else "probe") for row in range(len(identities))]
    listed = sorted(listed + [(row, "gallery") for row in enrolled], key=lambda pair: pair[0])
    return [row for row, _ in listed], [side for _, side in listed]


def _tie_rows(keys: Sequence[Sequence[Hashable]]) -> list[int]:
    """A number per row, equal for rows that are linked through shared keys."""
    parent = list(range(len(keys)))

    def root(row: int) -> int:
        while parent[row] != row:
            parent[row] = row = parent[parent[row]]
        return row

    first: dict[Hashable, int] = {}
    for row, own in enumerate(keys):
        for key in own:
            parent[root(row)] = root(first.setdefault(key, row))
    return [root(row) for row in range(len(keys))]
