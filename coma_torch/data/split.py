"""The seeded split that is made when the user gives none."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple


class Split(NamedTuple):
    """Row numbers in order, and the side of each. An enrolled row comes twice: as train, and as gallery."""

    rows: list[int]
    sides: list[str]


def seeded_split(
    identities: Sequence[str],
    file_names: Sequence[str],
    groups: Sequence[str],
    digests: Sequence[int],
    photos: Sequence[int],
    seed: int,
) -> Split:
    """Half of each person's images train, one of those enrols, and the rest probe.

    Rows of one group, or with one number in `photos`, form a cluster that moves as one. The draw depends on identities
    and file names (digests, where there is no file), and not on the order of rows or on their marks. So a folder and
    its manifest split alike.
    """
    cluster_of = _clusters(photos, groups)
    cluster_trains: dict[int, bool] = {}
    enrolled = set()
    for rows in _shuffled_rows_per_person(identities, file_names, digests, seed):
        _assign_half((cluster_of[row] for row in rows), cluster_trains)
        train_rows = [row for row in rows if cluster_trains[cluster_of[row]]]
        if train_rows:
            enrolled.add(train_rows[0])

    split = Split(rows=[], sides=[])
    for row, cluster in enumerate(cluster_of):
        split.rows.append(row)
        split.sides.append("train" if cluster_trains[cluster] else "probe")
        if row in enrolled:
            split.rows.append(row)
            split.sides.append("gallery")
    return split


def _shuffled_rows_per_person(
    identities: Sequence[str], file_names: Sequence[str], digests: Sequence[int], seed: int
) -> list[list[int]]:
    """Each person's rows, sorted by a seeded hash of what they show."""

    def shuffle_key(row: int) -> bytes:
        image = file_names[row] or digests[row]
        return hashlib.sha256(repr((seed, identities[row], image)).encode()).digest()

    rows_of = defaultdict(list)
    for row in sorted(range(len(identities)), key=shuffle_key):
        rows_of[identities[row]].append(row)
    return list(rows_of.values())


def _assign_half(own_clusters: Iterable[int], cluster_trains: dict[int, bool]) -> None:
    """Give a side to each of one person's clusters that has none, so that half of them, rounded up, train."""
    clusters = list(dict.fromkeys(own_clusters))
    already_training = sum(cluster_trains.get(cluster, False) for cluster in clusters)
    wanted = (len(clusters) + 1) // 2 - already_training
    unassigned = [cluster for cluster in clusters if cluster not in cluster_trains]
    for position, cluster in enumerate(unassigned):
        cluster_trains[cluster] = position < wanted


def _clusters(photos: Sequence[int], groups: Sequence[str]) -> list[int]:
    """A number per row, equal for rows that are linked through shared photos or groups. This is union-find."""
    parent = list(range(len(photos)))

    def root(row: int) -> int:
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    first_row_with: dict[Hashable, int] = {}
    for row, (photo, group) in enumerate(zip(photos, groups, strict=True)):
        keys = [photo, group] if group else [photo]
        for key in keys:
            first_row = first_row_with.setdefault(key, row)
            parent[root(row)] = root(first_row)
    return [root(row) for row in range(len(photos))]
