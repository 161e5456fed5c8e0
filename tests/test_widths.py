"""A figure stands only at a width where its method ran, on faces that had that width."""

from dataclasses import replace

import pandas as pd
import pytest
import torch

import coma_torch as coma
from coma_torch.detection.roles import with_marks
from coma_torch.evaluation.widths import own_width
from coma_torch.report.tables import comparison_tables
from coma_torch.report.text import comparison_finding
from coma_torch.runtime.storage import write_tensors

FIGURES = ["eye_error", "rank1", "ms_per_face"]


@pytest.fixture(scope="module")
def six(few):
    return few[few.labels(few.people) < 6]


@pytest.fixture(scope="module")
def tool(six):
    return replace(six, marks=six.marks + torch.randn(six.marks.shape, generator=torch.Generator().manual_seed(0)))


def test_a_list_of_eyes_is_scored_only_on_the_images_as_they_are(six, tool, fisher, tmp_path):
    aligners = {"none": "none", "tool": tool}
    result = coma.compare(six, aligners, fisher, widths=[53, 13], draws=1)
    page = coma.save_run(result, tmp_path).read_text()
    table = pd.read_csv(tmp_path / "summary.csv")
    shrunk = table[table["simulated"]].set_index("aligner")
    assert shrunk.loc["tool", "width"].tolist() == [53, 13] and shrunk.loc["tool", FIGURES].isna().all().all()
    assert shrunk.loc["none", FIGURES].notna().all().all()

    as_they_are = coma.compare(six, aligners, fisher, widths=None, draws=1).summary()
    pd.testing.assert_frame_equal(table[~table["simulated"]][FIGURES[:2]], as_they_are[FIGURES[:2]])
    assert as_they_are["ms_per_face"].isna().tolist() == [False, True]
    at_13, as_given = comparison_finding(result).split(" At ")
    assert "tool" not in at_13 and "tool" in as_given and "as given" in as_given
    assert next(iter(comparison_tables(result).values())).iloc[1].tolist()[2:] == ["-", "-"]
    assert "no figure at a simulated width" in page


def test_a_list_of_eyes_alone_still_gives_a_report(six, tool, fisher, tmp_path):
    coma.save_run(coma.compare(six, {"tool": tool}, fisher, draws=1), tmp_path)
    assert pd.read_csv(tmp_path / "summary.csv")["rank1"].notna().tolist() == [True, False, False, False]


def test_a_stored_list_of_eyes_loses_the_widths_at_which_it_never_ran(tmp_path):
    cells = [
        {"aligner": name, "width": width, "ms_per_face": ms, "missed": 0.0}
        for width in (53, 13)
        for name, ms in (("marked", 0.0), ("/models/net", 0.1), ("tool.csv", 0.0))
    ]
    tensors = {}
    for i, cell in enumerate(cells):
        offsets = torch.zeros(4, 2, 2) if cell["aligner"] == "marked" else torch.ones(4, 2, 2)
        tensors |= {
            f"{i}/offsets": offsets,
            f"{i}/hits": torch.ones(4, dtype=torch.bool),
            f"{i}/person": torch.arange(4),
        }
    write_tensors(tmp_path / "old", "comparison", {"cells": cells, "notes": [], "seed": 0}, tensors)
    assert (
        coma.Comparison.read(tmp_path / "old").summary().dropna(subset="rank1")["aligner"].tolist()
        == ["marked", "net"] * 2
    )


@pytest.mark.parametrize("kept", [0, 7])
def test_marked_is_scored_only_on_probes_with_marks(kept, six, fisher):
    rows = [i for i, split in enumerate(six.splits) if split == "probe"][kept:]
    faces = replace(six, marks=six.marks.index_fill(0, torch.tensor(rows), torch.nan))
    result = coma.compare(faces, ["marked", "none"], fisher, widths=[28], draws=2)
    table = result.summary()
    assert table["probes"].tolist() == [2 * kept, 2 * len(six.probe)]
    assert table["rank1"].notna().tolist() == [kept > 0, True]
    assert f"{len(rows)} of {len(six.probe)} probes have no marks" in " ".join(result.notes)


def test_marks_that_are_nets_own_are_pointed_out(six, tool, fisher, device):
    bare = replace(six, marks=torch.full_like(six.marks, torch.nan))
    for faces, expected in ((with_marks(bare, "probe", device), True), (tool, False)):
        notes = coma.compare(faces, ["none"], fisher, widths=None, draws=1).notes
        assert any("agreement with net" in note for note in notes) == expected


def test_no_width_is_larger_than_the_faces(six, fisher):
    own = own_width(six.probe)
    compared = coma.compare(six, ["none"], fisher, widths=[400, 200, 28], draws=1)
    swept = coma.sweep(fisher, six.gallery, six.probe, torch.zeros(1, 2, 2), widths=[400, 200, 28])
    assert compared.summary()["width"].tolist() == swept.tolerance()["width"].unique().tolist() == [own, 28]
    for result in (compared, swept):
        assert f"{own:g} px stands for 400, 200 px" in " ".join(result.notes)


def test_the_budget_does_not_carry_a_measured_error_to_other_widths(six, tool, fisher):
    axes = [coma.sampled_axis(coma.Measured.between(six.eyes, tool.eyes), 5)]
    _, at_13, measured = coma.sweep(fisher, six.gallery, six.probe, axes=axes, widths=[13]).budget()
    assert at_13.startswith("At 13 px and an assumed eye error of 5.0%") and "faces as they are" in measured
