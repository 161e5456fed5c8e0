"""A manifest's own column names, and the table in which its columns are looked for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from coma_torch.data.readers.split_words import quoted, squeezed

EYES = ("left_eye_x", "left_eye_y", "right_eye_x", "right_eye_y")
NOSE_AND_MOUTH = ("nose_x", "nose_y", "left_mouth_x", "left_mouth_y", "right_mouth_x", "right_mouth_y")
BOX = ("box_x", "box_y", "box_w", "box_h")
NUMERIC = (*EYES, *NOSE_AND_MOUTH, *BOX)

SAMPLE_ROWS = 200  # which show what a column of numbers or of paths holds; a round number


@dataclass
class Columns:
    """A manifest's header, understood.

    Attributes:
        index: The position of each of our columns that the file has, under any name.
        box_form: What the box's four columns hold: "size" (our own form), "corners" or "centre".
        group_per_person: Whether the group numbers each person's sittings apart.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    index: dict[str, int] = field(default_factory=dict)
    box_form: str = "size"
    group_per_person: bool = False

    def cells(self, column: int) -> list[str]:
        """One column from top to bottom."""
        return [row[column] if column < len(row) else "" for row in self.rows]

    def values(self, column: int) -> list[str]:
        """The distinct cells of a column that are not empty."""
        return [cell for cell in dict.fromkeys(self.cells(column)) if cell]

    def free(self) -> dict[int, str]:
        """The squeezed name of each column that has no meaning yet."""
        return {i: squeezed(name) for i, name in enumerate(self.header) if i not in self.index.values()}

    def named(self, pattern: re.Pattern[str]) -> list[int]:
        """The free columns with such a name that hold anything."""
        return [i for i, name in self.free().items() if pattern.fullmatch(name) and self.values(i)]

    def filled(self, name: str) -> bool:
        """Whether one of our columns is there, and holds anything."""
        return name in self.index and any(self.cells(self.index[name]))

    def names(self, columns: Sequence[int]) -> str:
        """For messages."""
        return quoted(self.header[i] for i in columns)

    def notes(self) -> list[str]:
        """Which text columns were read under another name."""
        renamed = []
        for name, position in self.index.items():
            written = self.header[position]
            if name in ("identity", "split", "group") and squeezed(written) != name:
                renamed.append(f"{written!r} as {name}")
        if not renamed:
            return []
        return [f"Columns were read under other names.\n{', '.join(renamed)}"]
