import io

import cv2
import numpy as np
import oracles
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from scipy import ndimage
from scipy.linalg import subspace_angles
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.svm import LinearSVC

import coma_torch as coma
from coma_torch.alignment import look_ahead
from coma_torch.alignment.booster import Boosting
from coma_torch.alignment.edge import largest_blobs
from coma_torch.data.degradations import compress
from coma_torch.evaluation.sweeps.screening.quantised import QuantisedProjection
from coma_torch.ops.gabor import gabor_energy, gabor_filters
from coma_torch.ops.lut import SlidingTables, window_scores
from coma_torch.ops.normalise import equalise, standardise_
from coma_torch.ops.pca_lda import StreamingPCA, StreamingScatter, fisher_directions, project
from coma_torch.ops.resample import area_shrink
from coma_torch.ops.svm import nonnegative_svm

sides = st.integers(3, 9)


@given(arrays(np.uint8, st.tuples(st.integers(1, 3), sides, sides), elements=st.sampled_from([0, 1, 2, 128, 254, 255])))
def test_census_equals_a_plain_loop(images):
    expected = np.stack([oracles.census(image) for image in images])
    for given_as in (images, torch.tensor(images).long(), torch.tensor(images) / 255):
        np.testing.assert_array_equal(coma.census(given_as), expected)


def test_census_of_a_flat_float_image_is_zero():
    assert not coma.census(torch.full((2, 3, 6, 7), 0.3)).any()


@given(st.integers(1, 2), st.integers(1, 5), st.integers(1, 9), st.integers(0, 5), st.integers(0, 5))
def test_lut_scores_equal_a_plain_loop(stride, depth, width, more_rows, more_columns):
    generator, height = torch.Generator().manual_seed(width), depth * stride
    tables = torch.randn(height, width, 511, generator=generator)
    codes = torch.randint(511, (2, height + more_rows, width + more_columns), generator=generator).short()
    expected = torch.zeros(2, more_rows // stride + 1, more_columns // stride + 1)
    for n, y, x in np.ndindex(expected.shape):
        expected[n, y, x] = sum(
            tables[r, c, int(codes[n, y * stride + r, x * stride + c])] for r, c in np.ndindex(height, width)
        )
    torch.testing.assert_close(SlidingTables(tables, stride).scores(codes), expected)
    torch.testing.assert_close(window_scores(codes[:, :height, :width], tables), expected[:, 0, 0])


def boosting_problem(count=301, height=4):
    generator = torch.Generator().manual_seed(0)
    aligned = torch.rand(count, generator=generator) < 0.3
    codes = torch.randint(6, (count, height, 5), generator=generator) + aligned[:, None, None] * torch.randint(
        2, (count, height, 5), generator=generator
    )
    return codes * 85, aligned


@pytest.mark.parametrize("rule", ["discrete", "real"])
@pytest.mark.parametrize("locations", [3, 20])
def test_boosting_equals_a_plain_loop(rule, locations, device):
    codes, aligned = boosting_problem()
    booster = coma.LutBooster(locations, rounds=7, rule=rule, per_pass=1).to(device).fit(codes, aligned)
    expected = oracles.boost(codes.flatten(1).numpy(), aligned.numpy(), locations, 7, rule)
    np.testing.assert_allclose(booster.tables.flatten(0, 1).cpu(), expected, atol=1e-4)


@pytest.mark.parametrize("rule", ["discrete", "real"])
@pytest.mark.parametrize(("locations", "shortlist"), [(5, 3), (20, 2), (20, 6)])
def test_looking_ahead_is_exact(rule, locations, shortlist, monkeypatch):
    """A short shortlist makes it guess wrongly, and have to take rounds back."""
    monkeypatch.setattr(look_ahead, "_SHORTLIST", shortlist)
    monkeypatch.setattr(look_ahead, "pays_off", lambda *sizes: True)
    monkeypatch.delattr(Boosting, "step")
    codes, aligned = boosting_problem(height=10)
    booster = coma.LutBooster(locations, rounds=21, rule=rule, per_pass=1).fit(codes, aligned)
    expected = oracles.boost(codes.flatten(1).numpy(), aligned.numpy(), locations, 21, rule)
    np.testing.assert_allclose(booster.tables.flatten(0, 1), expected, atol=1e-4)


def test_the_fast_default_keeps_the_budget_and_scores_aligned_low(device, tmp_path):
    codes, aligned = boosting_problem(4000)
    booster = coma.LutBooster(locations=12, rounds=200).to(device).fit(codes[:3000], aligned[:3000])
    assert max(booster.passes()) > 1 and int(booster.tables.any(-1).sum()) == 12
    scores = booster.score(codes[3000:]).cpu()
    assert ((scores < 0) == aligned[3000:]).float().mean() > 0.8
    booster.save(tmp_path / "booster")
    torch.testing.assert_close(coma.load(tmp_path / "booster").score(codes[3000:]), scores)


@pytest.mark.parametrize("rule", ["discrete", "real"])
def test_boosting_can_go_on_from_its_tables(rule):
    codes, aligned = boosting_problem()
    half = coma.LutBooster(rounds=3, rule=rule, per_pass=1).fit(codes, aligned)
    Boosting(half, codes, aligned).step(1)
    torch.testing.assert_close(half.tables, coma.LutBooster(rounds=4, rule=rule, per_pass=1).fit(codes, aligned).tables)


def test_boosting_refuses_bad_input():
    codes, aligned = boosting_problem()
    for bad, cause in (
        ((codes, aligned | True), "both"),
        ((codes + 1, aligned), "0..510"),
        ((codes / 1, aligned), "integers"),
    ):
        with pytest.raises(coma.InputError, match=cause):
            coma.LutBooster().fit(*bad)


@pytest.mark.parametrize("shape", [(40, 90), (300, 25)])
def test_pca_equals_scikit_learns(shape, device):
    rows = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.linspace(3, 1, shape[1]) + 2
    principal = StreamingPCA(len(rows), device)
    for part in rows.to(device).split(17):
        principal.update(part)
    mean, directions, variances = (t.cpu() for t in principal.solve(10))
    expected = PCA(10, svd_solver="full").fit(rows.double().numpy())
    assert subspace_angles(directions.T, expected.components_.T).max() < 1e-6
    np.testing.assert_allclose(variances, expected.explained_variance_, rtol=1e-8)
    np.testing.assert_allclose(mean, expected.mean_, rtol=1e-8)


def test_lda_equals_scikit_learns(device):
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(5, (90,), generator=generator)
    rows = torch.randn(3, 90, 12, generator=generator) + torch.randn(5, 12, generator=generator)[labels]
    scatter = StreamingScatter(5, 12, device)
    for part, own in zip(rows.split(25, 1), labels.split(25), strict=True):
        scatter.update(part.to(device), own)
    within, between = (t.cpu() for t in scatter.matrices())
    directions = fisher_directions(within, between, 4, 0)
    expected = LinearDiscriminantAnalysis(solver="eigen").fit(rows.flatten(0, 1).double(), labels.repeat(3)).scalings_
    for count in (1, 4):
        assert subspace_angles(directions[:count].T, expected[:, :count]).max() < 1e-4
    torch.testing.assert_close(directions @ within @ directions.T, torch.eye(4).double())


def test_large_products_equal_small_ones():
    rows, directions, bias = torch.randn(3, 200, 33), torch.randn(7, 33), torch.randn(7)
    torch.testing.assert_close(project(rows, directions, bias), rows @ directions.T + bias)


def test_gabor_energy_equals_a_direct_filter():
    crop = torch.rand(1, 15, 21, generator=torch.Generator().manual_seed(0))
    energy = gabor_energy(crop, gabor_filters(21, 7, [5], 4, True), gabor_filters(15, 5, [5], 4, False))[0]
    y, x = np.mgrid[-12:13, -12:13]
    envelope = np.exp(-(x**2 + y**2) / (2 * 2.5**2))
    for band, degrees in enumerate([22.5, 67.5, -22.5, -67.5]):
        wave = np.exp(2j * np.pi / 5 * (x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees))))
        response = ndimage.correlate(crop[0].numpy().astype(complex), envelope * wave / envelope.sum(), mode="reflect")
        np.testing.assert_allclose(energy[band].T, np.abs(response[1::3, 1::3]) ** 2, atol=1e-5)


def test_the_svm_equals_scikit_learns_and_keeps_weights_positive():
    generator = torch.Generator().manual_seed(0)
    positive = torch.arange(600) < 150
    points = torch.randn(600, 3, generator=generator).double() + positive[:, None] * torch.tensor([1, 2, -1])
    weights, _ = nonnegative_svm(points, positive)
    expected = LinearSVC(C=1 / (2 * 0.01 * 600), class_weight="balanced", intercept_scaling=100, tol=1e-8).fit(
        points[:, :2], positive
    )
    np.testing.assert_allclose(weights, [*expected.coef_[0], 0], atol=1e-3)


def test_equalisation_and_flat_crops():
    pixels = torch.tensor([[0.1, 0.9, 0.1, 0.5], [0.3] * 4])
    assert equalise(pixels)[0].tolist() == [0.5, 1, 0.5, 0.75]
    rows = standardise_(pixels)
    assert rows[0].norm() == pytest.approx(1) and not rows[1].any()


@pytest.mark.parametrize("scale", [0.5, 0.3, 0.75])
def test_area_shrinking_equals_opencvs(scale):
    image = torch.rand(40, 60, generator=torch.Generator().manual_seed(0))
    expected = cv2.resize(image.numpy(), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(area_shrink(image, scale), expected, atol=1e-4)


@pytest.mark.parametrize("quality", [30, 80])
def test_compression_is_jpegs(quality, orl):
    image, file = orl.images()[0], io.BytesIO()
    Image.fromarray(image[0].numpy()).save(file, "JPEG", quality=quality)
    real = torch.tensor(np.array(Image.open(file))).float()
    ours = compress(image[None] / 255, torch.tensor([float(quality)]))[0, 0] * 255
    assert (ours - real).abs().mean() < 0.25 * (image[0] - real).abs().mean()


@given(arrays(bool, (3, 1, 5, 7)))  # at most twelve components, so that all are kept
def test_blobs_equal_scipys(masks):
    darkness = torch.rand(masks.shape, generator=torch.Generator().manual_seed(0)) + 0.1
    blobs = largest_blobs(torch.tensor(masks), darkness)
    for face, mask in enumerate(masks[:, 0]):
        labels, count = ndimage.label(mask, np.ones((3, 3)))
        areas = np.bincount(labels.ravel())[1:]
        assert blobs.area[face].tolist() == sorted(areas, reverse=True) + [0] * (12 - count)
        centres = torch.stack([blobs.y[face], blobs.x[face]], 1).numpy()
        for label, area in enumerate(areas, 1):
            expected = ndimage.center_of_mass(darkness[face, 0].numpy(), labels, label)
            nearest = np.abs(centres[:count] - expected).sum(1).argmin()
            np.testing.assert_allclose(centres[nearest], expected, atol=1e-4)
            assert blobs.area[face, nearest] == area


@given(st.integers(0, 2**31), st.integers(1, 700), st.sampled_from([1, 50]), st.sampled_from([1e-6, 1.0, 1e4]))
def test_a_rough_projection_errs_no_more_than_it_says(seed, length, run, size):
    """Also where rows and directions are flat in runs, whose rounding errors would add up without dithering."""
    generator = torch.Generator().manual_seed(seed)
    rows, directions = (torch.randn(n, length, generator=generator).repeat_interleave(run, 1) for n in (40, 100))
    rows, bias = rows * size, torch.randn(100, generator=generator) * size
    projection = QuantisedProjection(directions, bias)
    found, noise = projection(rows)
    said = torch.hypot(noise[:, None] * directions.norm(dim=1), projection.weight_noise * rows.norm(dim=1)[:, None])
    exact = rows.double() @ directions.double().T + bias
    assert ((found - exact).abs() <= 6 * said + 1e-5 * exact.abs().max()).all()
    assert said.mean() < 0.05 * exact.std()
