"""Each flag of `coma sweep` gives what its Python form gives, on two marks and on five."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import coma_torch as coma
from coma_torch.geometry.frames import from_face, to_face

ARCFACE = torch.tensor(coma.TEMPLATES["arcface"].marks)


def network(crops):
    return torch.nn.functional.avg_pool2d(crops[:, 0], 8).flatten(1) - 0.5


def with_five_marks(faces):
    marks = from_face(to_face(ARCFACE, ARCFACE[:2]), faces.eyes)
    marks[:, :2] = faces.eyes
    return replace(faces, marks=marks)


@pytest.fixture(scope="module")
def four(few):
    return few[few.labels(few.people) < 4]


def drifts(faces, axis, template="arcface"):
    return coma.sweep(coma.Embedder(network, template), None, faces, axes=[axis]).runs[0].measures["drift"]


def test_flags_equal_their_python_forms(cli, manifest):
    faces = coma.load_faces(manifest)
    faces = with_five_marks(faces[faces.labels(faces.people) < 3])
    found = faces.eyes + torch.linspace(-1, 1, 4).view(2, 2)
    found[faces.splits.index("probe")] = torch.nan
    coma.write_manifest("five.csv", faces)
    coma.write_manifest("found.csv", replace(faces, marks=found))
    own = np.ones((2, 2, 2)) * [[[1]], [[-2]]]
    np.save("own.npy", own)
    flags = ["--jitter", 3, "--worst", 1, "--measured", "found.csv", "--offsets", "own.npy", "--draws", 9, "--seed", 5]
    cli("sweep", "five.csv", "--recognizer", "fisherface", "--template", "arcface", *flags, "--quick", "--scores")

    faces = coma.load_faces("five.csv", seed=5)
    measured = coma.Measured.between(faces.marks, coma.load_faces("found.csv").eyes.numpy())
    axes = [
        *coma.paper_axes(3),
        coma.sampled_axis(coma.Jitter(3), 9, seed=5),
        coma.worst_axis(1),
        coma.sampled_axis(measured, 9, seed=5),
        coma.given_axis(own),
    ]
    model = coma.Fisherface(template="arcface").fit(faces.train)
    result = coma.sweep(model, faces.gallery, faces.probe, axes=axes, sample=100, scores=True, seed=5)
    stored = coma.load_run("coma-sweep")
    pd.testing.assert_frame_equal(stored.summary(), result.summary())
    pd.testing.assert_frame_equal(stored.drift(), result.drift(), atol=1e-4)


@pytest.mark.parametrize("errors", [coma.Jitter(3), coma.Ring(3)])
def test_every_mark_that_a_face_and_its_template_have_moves_alone(errors, four):
    two = replace(four.probe, marks=four.probe.eyes)
    five = with_five_marks(two)
    axis = coma.sampled_axis(errors, 20)
    eyes_only = coma.sampled_axis(errors, 20, marks=2)
    assert drifts(five, axis).mean() < 0.7 * drifts(five, eyes_only).mean()  # five errors partly cancel
    assert torch.equal(drifts(two, axis), drifts(two, eyes_only))
    assert torch.equal(drifts(five, axis, "shan"), drifts(two, eyes_only, "shan"))

    mixed = replace(five, marks=five.marks.clone())
    mixed.marks[:8, 2:] = torch.nan
    expected = torch.cat([drifts(two[:8], axis), drifts(five[8:], axis)], 1)
    torch.testing.assert_close(drifts(mixed, axis), expected, atol=1e-4, rtol=0)


def test_a_seed_gives_the_eyes_the_first_draws():
    expected = 3 * torch.randn(7, 2, 2, generator=torch.Generator().manual_seed(4))
    assert torch.equal(coma.sampled_axis(coma.Jitter(3), 7, seed=4).offsets[:, :2], expected)


def test_recognizers_with_different_templates_score_together_as_alone(four):
    five = with_five_marks(four)
    models = {template: coma.Embedder(network, template) for template in ("shan", "arcface")}
    axes = [coma.sampled_axis(coma.Jitter(3), 10)]
    together = coma.sweep(models, five.gallery, five.probe, axes=axes)
    for name, model in models.items():
        assert torch.equal(together[name].hits, coma.sweep(model, five.gallery, five.probe, axes=axes).hits)
    assert together.differences()["axis"].tolist() == ["jitter"]


def test_the_metric_keeps_all_five_marks(four):
    five = with_five_marks(four)
    model = coma.Embedder(network)
    axes = [coma.sampled_axis(coma.Jitter(4), 20), coma.given_axis([[[0, 4], [0, -4]]])]
    metric = coma.MisalignmentRobustness(axes)
    metric.update(coma.sweep(model, five.gallery, five.probe, metric.offsets).hits)
    for row in coma.sweep(model, five.gallery, five.probe, axes=axes).summary().itertuples():
        assert float(metric.compute()[f"r_star/{row.axis}"]) == pytest.approx(row.r_star)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda faces: coma.compare(faces, draws=10**9), "limit of 1,000"),
        (lambda faces: coma.compare(faces, draws=float("nan")), "whole number"),
        (lambda faces: coma.compare(faces, widths=range(4, 100)), "limit of 64"),
        (lambda faces: coma.compare(faces, widths=[float("inf")]), "limit of 10,000"),
        (lambda faces: coma.compare(faces, ["net"] * 30, widths=range(4, 60), draws=1000), "limit of 50,000,000"),
        (lambda faces: coma.sweep(coma.Embedder(network), None, faces, widths=[float("nan")]), "width is nan"),
        (lambda faces: coma.sweep(coma.Embedder(network), None, faces, widths=range(4, 100)), "limit of 64"),
        (lambda faces: coma.sweep(coma.Embedder(network), None, faces, sample=float("nan")), "sample is nan"),
        (lambda _: coma.sampled_axis(coma.Jitter(), 10**9), "limit of 100,000"),
        (lambda _: coma.sampled_axis(coma.Jitter(), marks=10**9), "2 or 5"),
        (lambda _: coma.worst_axis(1, 10**6), "limit of 256"),
        (lambda _: coma.paper_axes(4, 1e-320), "limit of 100,000"),
        (lambda _: coma.given_axis(torch.full((1, 5, 2), torch.nan)), "finite"),
        (lambda faces: coma.Measured.between(faces.eyes, faces.eyes * torch.nan), "No face has eyes in both"),
        (lambda faces: coma.Measured.between(faces.eyes, faces.eyes[1:]), "must be"),
    ],
)
def test_counts_and_sizes_that_cannot_run_are_refused(call, cause, four):
    with pytest.raises(coma.InputError, match=cause):
        call(four)
