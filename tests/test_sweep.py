from dataclasses import replace

import numpy as np
import oracles
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import subspace_angles
from scipy.optimize import brentq
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import roc_curve

import coma_torch as coma
from coma_torch.evaluation.metrics import ranks
from coma_torch.evaluation.sweeps.engine import SweepJob
from coma_torch.evaluation.sweeps.screening import quantised as rough
from coma_torch.evaluation.sweeps.screening import screen
from coma_torch.evaluation.sweeps.tolerance import error_at_loss
from coma_torch.geometry.frames import from_face, move_marks, to_face

ZERO = torch.zeros(1, 2, 2)


def jitter(count, sigma=1.5):
    return coma.Jitter(sigma).sample(count, torch.Generator().manual_seed(0))


def joined(*parts):
    return coma.Faces.from_images(
        [image for part in parts for image in part.images()],
        [name for part in parts for name in part.identities],
        torch.cat([part.eyes for part in parts]),
    )


@pytest.fixture(scope="module")
def both(orl, fisher, device):
    return coma.sweep([fisher, coma.EFisherface().to(device).fit(orl.train)], orl.gallery, orl.probe, far=0.01)


def test_the_curse_and_its_remedy(both):
    table = both.summary().set_index(["recognizer", "axis"])
    assert (table["r0"] > 0.88).all() and (table["R"] < 0.99).all()
    assert (table.loc["e-fisherface", "r_star"] > table.loc["fisherface", "r_star"]).all()
    assert ((table["r_star_low"] < table["r_star"]) & (table["r_star"] < table["r_star_high"])).all()


def test_r_star_is_the_gaussian_mean_of_the_curve(both):
    for sigma in (0.5, 1.3):
        curves, table = both.curves(), both.summary(sigma).set_index(["recognizer", "axis"])
        for key, rows in curves.groupby(["recognizer", "axis"]):
            weights = np.exp(-(rows["dx"] ** 2 + rows["dy"] ** 2) / (2 * sigma**2))
            assert len(rows) == (81 if key[1] == "translation" else 9)
            assert table.loc[key, "r_star"] == pytest.approx(np.average(rows["rate"], weights=weights))
            assert table.loc[key, "R"] == pytest.approx(table.loc[key, "r_star"] / table.loc[key, "r0"])
    with pytest.raises(coma.InputError, match="truncate"):
        both.summary(sigma=2)


def test_differences_are_those_of_the_summary(both):
    paired, table = both.differences().iloc[0], both.summary().query("axis == 'translation'")
    assert paired["r_star"] == pytest.approx(table["r_star"].diff().iloc[1])
    assert paired["r_star_low"] < paired["r_star"] < paired["r_star_high"]


def test_decisions_equal_a_loop_that_warps_each_source_image(orl, fisher):
    """The sweep resamples twice, through its canvas. The tolerance is 1% of decisions."""
    offsets = jitter(12)

    def features(faces, offset):
        rows = (
            oracles.described(faces, fisher.template, offset) @ fisher.directions.cpu().numpy().T
            + fisher.bias.cpu().numpy()
        )
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    gallery, own = features(orl.gallery, ZERO[0]), orl.probe.labels(orl.gallery.identities).numpy()
    expected = np.stack([(features(orl.probe, offset) @ gallery.T).argmax(1) == own for offset in offsets])
    result = coma.sweep(fisher, orl.gallery, orl.probe, offsets=offsets)
    assert (result.hits.numpy() == expected).mean() >= 0.99 and 0.4 < expected.mean() < 0.9
    np.testing.assert_allclose(result.rank1, expected.mean(1), atol=0.025)


def test_e_fisherface_equals_opencv_with_scikit_learn(few, device):
    model = coma.EFisherface(components=20, shrinkage=0).to(device).fit(few.train)
    pca = PCA(20, svd_solver="full").fit(oracles.described(few.train, model.template, ZERO[0]))
    virtual = np.concatenate(
        [pca.transform(oracles.described(few.train, model.template, o)) for o in coma.neighbour_offsets()]
    )
    lda = LinearDiscriminantAnalysis(solver="eigen").fit(virtual, few.train.identities * 81)
    assert np.degrees(subspace_angles(model.directions.cpu().T, pca.components_.T @ lda.scalings_[:, :11]).max()) < 2


@pytest.mark.parametrize(("images_each", "components"), [(1, 120), (3, 120), (5, 100), (5, 20)])
@pytest.mark.parametrize("integers", [True, False])
def test_screening_changes_no_decision(orl, images_each, components, integers, monkeypatch):
    """Galleries that fold into the directions and that do not, with twins who tie, and a probe with no contrast."""
    model, offsets = coma.Eigenface(components=components).fit(orl.train), jitter(30, 3)
    gallery = orl.train[[i for i in range(len(orl.train)) if i % 5 < images_each]]
    gallery = joined(gallery, replace(gallery[:2], identities=["twin", "twin"]))
    probe = joined(orl.probe, replace(orl.probe[0], sources=[torch.full((1, 112, 92), 90, dtype=torch.uint8)]))
    expected = coma.sweep(model, gallery, probe, offsets, scores=True).hits
    monkeypatch.setattr(screen, "_RIVAL_COST", 1)
    monkeypatch.setattr(SweepJob, "measure", None)
    if not integers:
        monkeypatch.setattr(rough, "has_integer_products", lambda: False)
    assert torch.equal(coma.sweep(model, gallery, probe, offsets).hits, expected)
    assert 0.1 < expected.float().mean() < 0.9


@pytest.mark.parametrize("name", ["recrop", "retune", "realign", "perturb", "robust"])
def test_no_remedy_sees_the_true_eyes(name, orl, fisher, device):
    """Offsets that the sweep applies agree with the same offsets written into the marks."""
    wrappers = {"recrop": coma.Recrop, "retune": coma.Retune, "realign": coma.Realign, "perturb": coma.PerturbedGallery}
    model = wrappers[name](fisher) if name in wrappers else coma.Robust().to(device)
    offsets = jitter(8, 1.2)
    swept = coma.sweep(model, orl.gallery, orl.probe, offsets).hits
    moved = [replace(orl.probe, marks=move_marks(orl.probe.eyes, offset), check_marks=False) for offset in offsets]
    written = torch.cat(
        [coma.sweep(model, replace(orl.gallery, check_marks=False), probe, ZERO).hits for probe in moved]
    )
    only_swept, only_written = int((swept & ~written).sum()), int((written & ~swept).sum())
    assert only_swept + only_written <= 0.01 * swept.numel()
    assert abs(only_swept - only_written) <= 3 * (only_swept + only_written) ** 0.5


def test_rank_is_by_person_and_ties_count_against_the_probe(few, fisher):
    assert ranks(torch.tensor([[0.5, 0.9, 0.5], [0.1, 0.9, 0.5]]), torch.tensor([0, 1])).tolist() == [3, 1]
    twins = joined(few.gallery, replace(few.gallery, identities=[f"twin of {name}" for name in few.gallery.identities]))
    tied = coma.sweep(fisher, twins, few.probe, ZERO, scores=True)
    plain = coma.sweep(fisher, joined(few.gallery, few.gallery), few.probe, ZERO)
    assert tied.rank1 == 0 and tied.summary(rank=2)["r0"][0] == pytest.approx(float(plain.rank1)) and plain.rank1 > 0.8
    assert tied.summary().notna().all().all() and plain.summary()["gallery_size"][0] == 12


def test_leaked_and_unenrolled_probes_are_left_out_and_counted(orl, few, fisher):
    clean = coma.sweep(fisher, few.gallery, few.probe, ZERO)
    result = coma.sweep(fisher, few.gallery, joined(few.probe, few.gallery[:2], few.train[1:4], orl.probe[-7:]), ZERO)
    assert torch.equal(result.hits, clean.hits)
    notes = " ".join(result.notes)
    assert (
        "7 of 70 probes show people who are not enrolled" in notes and "5 of 63 probes are also in the gallery" in notes
    )
    with pytest.raises(coma.InputError, match="also in the gallery"):
        coma.sweep(fisher, few.gallery, few.gallery)


def test_a_gallery_that_we_drew_does_not_stop_at_a_crowded_or_empty_photo(few):
    second_photos = few.probe[[few.probe.identities.index(name) for name in few.gallery.identities]]
    photos = few.gallery.images() + second_photos.images()
    names = few.gallery.identities * 2
    enrolled = coma.Faces.from_images(photos, names).gallery
    crowded, empty = (int(origin.split()[1]) for origin in enrolled.origins[:2])
    photos[crowded] = torch.cat([photos[crowded], photos[crowded].flip(2)], 2)
    photos[empty] = torch.zeros_like(photos[empty])
    splits = ["gallery" if f"Image {row}" in enrolled.origins else "probe" for row in range(len(photos))]
    chosen = coma.Faces.from_images(photos, names, splits=splits)
    drawn = replace(chosen, split_is_drawn=enrolled.split_is_drawn)

    result = coma.sweep(coma.Robust(), drawn.gallery, drawn.probe, ZERO)
    notes = "\n".join(result.notes)
    assert result.summary()["gallery_size"][0] == 11 and result.hits.shape == (1, 11) and result.rank1 > 0.7
    assert f"was enrolled.\nImage {crowded}\n" in notes and f"left out.\nImage {empty}\n" in notes
    with pytest.raises(coma.InputError, match="several faces"):
        coma.sweep(coma.Robust(), chosen.gallery, chosen.probe, ZERO)
    with pytest.raises(coma.InputError, match="several faces"):
        coma.Gallery().add(drawn.gallery)


def test_one_probe_is_enough(few, fisher, tmp_path):
    coma.save_run(coma.sweep(fisher, few.gallery, few.probe[5], scores=True), tmp_path)
    assert coma.load_run(tmp_path).summary()["r0"].tolist() == [1, 1, 1]


def test_a_probe_with_no_face_is_a_miss(few, fisher):
    blank = coma.Faces.from_images(torch.full((1, 1, 112, 92), 0.5), few.probe.identities[:1])
    result = coma.sweep(fisher, few.gallery, joined(few.probe[:9], blank), ZERO, far=0.1)
    assert result.hits.shape == (1, 10) and not result.hits[0, -1] and "count as misses" in " ".join(result.notes)
    assert result.verification().notna().all().all() and result.drift().notna().all().all()


def test_degenerate_training_sets(few):
    one_person = few[few.labels(few.people) == 0]
    copies = coma.Faces.from_images([few.images()[0]] * 4, list("aabb"), few.eyes[0])
    for call, cause in (
        (lambda: coma.Fisherface().fit(one_person.train), "two people"),
        (lambda: coma.EFisherface().fit(copies), "look the same"),
        (lambda: coma.sweep(coma.Eigenface().fit(few.train), one_person.gallery, one_person.probe), "one person"),
    ):
        with pytest.raises(coma.InputError, match=cause):
            call()
    for train in (few.gallery, joined(few.gallery, few.gallery), few.train[:10]):
        for kind in (coma.Fisherface, coma.EFisherface, coma.Composite):
            assert coma.sweep(kind().fit(train), few.gallery[:2], few.probe[:10], ZERO).rank1 >= 0.7


def test_marks_for_a_smaller_image_are_refused(few, fisher):
    large = coma.Faces.from_images(
        [i.repeat_interleave(3, 1).repeat_interleave(3, 2) for i in few.probe.images()],
        few.probe.identities,
        few.probe.eyes,
    )
    with pytest.raises(coma.InputError, match="another image size"):
        coma.sweep(fisher, few.gallery, large, ZERO)
    assert coma.sweep(fisher, few.gallery, replace(large, check_marks=False), ZERO).rank1 < 0.5


@given(st.integers(0, 1000), st.sampled_from([1, 8]), st.sampled_from([0.01, 0.1, 0.25]))
def test_eer_and_tar_equal_scikit_learns(seed, decimals, far):
    rng = np.random.default_rng(seed)
    genuine, impostor = rng.normal(rng.uniform(0, 5), 1, 57).round(decimals), rng.normal(0, 1, 400).round(decimals)
    fpr, tpr, _ = roc_curve(np.arange(457) < 57, np.concatenate([genuine, impostor]), drop_intermediate=False)
    assert coma.tar_at_far(genuine, impostor, far) == pytest.approx(tpr[fpr <= far].max())
    expected = brentq(lambda x: 1 - x - np.interp(x, fpr, tpr), 0, 1) if tpr[fpr == 0].max() < 1 else 0
    assert coma.equal_error_rate(genuine, impostor) == pytest.approx(expected, abs=1e-9)


def test_the_verification_threshold_is_set_on_aligned_faces_and_held(both):
    run, row = both.runs[0], both.verification().iloc[2]
    genuine, impostor = run.measures["genuine"], run.measures["impostor"]
    assert impostor.shape[2] == 39 and row["far0"] == pytest.approx(0.01, abs=2e-4)
    assert row["tar0"] == pytest.approx(coma.tar_at_far(genuine[0], impostor[0], 0.01))
    rates = (genuine[run.rows["scale"]] > row["threshold"]).double().mean(1)
    assert row["tar_star"] == pytest.approx(float(rates @ run.axes[2].weights(1))) and row["tar_star"] < row["tar0"]


def test_error_models_and_the_budget(few, fisher):
    measured = coma.Measured.between(few.eyes, move_marks(few.eyes, torch.tensor([[2.0, 0], [2, 0]])))
    axes = [
        coma.sampled_axis(measured, 3),
        coma.given_axis([[[2, 0], [2, 0]]]),
        coma.worst_axis(2),
        coma.sampled_axis(coma.Ring(2), 30),
    ]
    result = coma.sweep(fisher, few.gallery, few.probe, axes=axes, widths=[10])
    r_star = result.summary().set_index("axis")["r_star"]
    assert r_star["measured"] == pytest.approx(r_star["offsets"]) and r_star["worst"] < r_star["ring"]
    rates = result.tolerance().groupby("simulated")["rank1"]
    assert (rates.first() > rates.last()).all() and rates.first()[True] < rates.first()[False]
    assert "has lost 5 points at an eye error of" in result.budget()[0] and "At 10 px" in result.budget()[1]
    assert error_at_loss(np.array([0, 0.1, 0.2]), np.array([0.9, 0.9, 0.8]), 0.05) == pytest.approx(0.15)


@pytest.fixture(scope="module")
def five(few):
    """With a nose and a mouth where ArcFace's template has them."""
    template = torch.tensor(coma.TEMPLATES["arcface"].marks)
    return replace(few, marks=from_face(to_face(template, template[:2]), few.eyes), check_marks=False)


@pytest.fixture(scope="module")
def pooled(device):
    def network(crops):
        cells = torch.nn.functional.avg_pool2d(crops[:, 0], 8).flatten(1)
        return cells - cells.mean(1, keepdim=True)

    return coma.Embedder(network, "arcface").to(device)


def test_measured_errors_of_the_nose_and_mouth_reach_the_crops(five, pooled):
    error = torch.tensor([[1.0, 0], [1, 0], [-3, 2], [-4, 3], [-2, 4]])
    found = replace(five.probe, marks=move_marks(five.probe.marks, error))
    measured = coma.Measured.between(five.probe.marks, found.marks)

    def genuine(probe, axis):
        return coma.sweep(pooled, five.gallery, probe, axes=[axis]).runs[0].measures["genuine"][-1]

    expected = genuine(found, coma.given_axis(ZERO))
    torch.testing.assert_close(genuine(five.probe, coma.sampled_axis(measured, 1)), expected, atol=0.01, rtol=0)
    assert (genuine(five.probe, coma.sampled_axis(measured, 1, marks=2)) - expected).abs().mean() > 0.03


def test_axes_of_five_marks_and_of_two_share_a_sweep(five, pooled, tmp_path):
    def swept(*axes, **options):
        return coma.sweep(pooled, five.gallery, five.probe[::3], axes=axes, scores=True, **options)

    errors = coma.Measured(coma.Jitter(4).sample(6, torch.Generator().manual_seed(0), marks=5))
    all_marks = coma.sampled_axis(errors, 6)
    eyes = coma.given_axis(all_marks.offsets[:, :2], "eyes")
    swept(all_marks, eyes, widths=[20]).store(tmp_path / "outcomes.safetensors")
    result = coma.load_run(tmp_path)
    without = swept(eyes, widths=[20])

    assert torch.equal(result.hits, torch.cat([swept(all_marks).hits, without.hits]))
    assert not torch.equal(result.hits[:6], result.hits[6:12])
    assert torch.equal(result.mark_offsets[:6], all_marks.offsets) and result.mark_offsets[6:, 2:].isnan().all()
    assert torch.equal(swept(coma.given_axis(result.mark_offsets[:12])).hits, result.hits[:12])
    assert torch.equal(result.offsets, torch.cat([eyes.offsets, without.mark_offsets]))

    curves = result.curves()
    np.testing.assert_allclose(curves["rate"], result.rank1, atol=1e-6)
    np.testing.assert_array_equal(curves[["left_dx", "left_dy", "right_dx", "right_dy"]], result.offsets.flatten(1))
    np.testing.assert_allclose(curves["eye_error"], result.offsets.norm(dim=2).mean(1) / 28)

    assert result.tolerance().equals(without.tolerance()) and result.budget()[:-1] == without.budget()
    assert f"measured eye error of {curves['eye_error'][:6].mean():.1%}" in result.budget()[-1]


def test_runs_that_share_a_name_are_told_apart(both, tmp_path):
    for name, result in (("old", both), ("new", both["fisherface"])):
        (tmp_path / name).mkdir()
        result.store(tmp_path / name / "outcomes.safetensors")
    overlaid = coma.load_run(tmp_path / "old", tmp_path / "new", tmp_path / "new")
    names = [run.name for run in overlaid.runs]
    assert names == ["fisherface in old", "e-fisherface", "fisherface in new", "fisherface in new (2)"]
    with pytest.raises(coma.InputError, match="needs the folder"):
        coma.load_run()


def test_drift_needs_no_identities(few, fisher):
    nobody = coma.Faces.from_images(few.probe.images(), eyes=few.probe.eyes)
    drift = coma.sweep(fisher, None, nobody).curves().query("axis == 'scale'")["drift"].tolist()
    assert drift[4] == 0 and drift[4] < drift[5] < drift[6] < drift[8]


def test_a_killed_sweep_resumes_unless_its_inputs_changed(few, tmp_path):
    seen, limit, gain = [], [400], [1.0]

    def network(crops):
        seen.append(len(crops))
        if sum(seen) > limit[0]:
            raise KeyboardInterrupt
        return crops[:, 0, ::8, ::8].flatten(1) ** gain[0] - 0.5

    def run(probe=few.probe, **options):
        seen.clear()
        return coma.sweep(coma.Embedder(network), few.gallery, probe, jitter(9), **options)

    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=tmp_path)
    limit[0] = 10**6
    whole, work = run(), sum(seen)
    assert torch.equal(run(checkpoint=tmp_path).runs[0].measures["genuine"], whole.runs[0].measures["genuine"])
    assert sum(seen) < work - 100
    with pytest.raises(coma.InputError, match="have changed"):
        run(few.probe[1:], checkpoint=tmp_path)
    gain[0] = 2
    with pytest.raises(coma.InputError, match="have changed"):
        run(checkpoint=tmp_path)
