"""One odd gallery entry neither attracts strangers nor silences the others, and `far` holds at any size."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import coma_torch as coma
from coma_torch.geometry.pixels import as_float, gaussian_blur
from coma_torch.identification.calibration import ScoreCalibrator
from coma_torch.identification.normalisation import FaceNorms, Prior, fisher_z, z_scores
from coma_torch.identification.painting import uncovered


def changed(faces, change):
    images = [change(image, eyes) for image, eyes in zip(faces.images(), faces.eyes, strict=True)]
    return replace(coma.Faces.from_images(images, faces.identities, faces.eyes), check_marks=False)


def in_scarf(image, eyes):
    picture = Image.fromarray(image[0].numpy().copy())
    top = float(eyes[:, 1].mean()) + 17
    for stripe in range(12):
        ImageDraw.Draw(picture).rectangle([0, top + 6 * stripe, 92, 200], fill=70 + 60 * (stripe % 2))
    return picture


def in_sunglasses(image, eyes):
    picture = Image.fromarray(image[0].numpy().copy())
    for x, y in eyes.tolist():
        ImageDraw.Draw(picture).rounded_rectangle([x - 15, y - 9, x + 15, y + 11], 5, fill=25)
    return picture


def in_eye_patch(image, eyes):
    picture = Image.fromarray(image[0].numpy().copy())
    x, y = eyes[1].tolist()
    ImageDraw.Draw(picture).ellipse([x - 13, y - 11, x + 13, y + 13], fill=20)
    ImageDraw.Draw(picture).line([x - 45, y - 32, x + 25, y + 6], fill=20, width=3)
    return picture


def in_hat_and_scarf(image, eyes):
    picture = in_scarf(image, eyes)
    ImageDraw.Draw(picture).rectangle([0, 0, 92, float(eyes[:, 1].mean()) - 10], fill=40)
    return picture


def blurred(image, _):
    return gaussian_blur(as_float(image, 1)[None], torch.tensor([4.5]), 12)[0]


def recompressed(image, _):
    file = io.BytesIO()
    Image.fromarray(image[0].numpy()).save(file, "JPEG", quality=60)
    return Image.open(file)


def named_rightly(gallery, probes):
    return np.mean(np.array(gallery.identify(probes).identities) == probes.identities)


@pytest.mark.parametrize("oddity", [in_scarf, in_sunglasses, in_eye_patch, in_hat_and_scarf, blurred])
@pytest.mark.parametrize("people", [4, 16])
def test_an_odd_entry_attracts_no_strangers_and_silences_nobody(oddity, people, orl, device):
    strangers = changed(orl.probe[orl.probe.labels(orl.people) >= 20][::2], oddity)
    known = orl.probe[orl.probe.labels(orl.people[: people - 1]) >= 0]
    fooled = []
    for odd in (17, 18, 19):
        gallery = coma.Gallery().to(device)
        gallery.add(orl.gallery[: people - 1])
        before = named_rightly(gallery, known)
        gallery.add(changed(orl.gallery[odd], oddity))
        fooled += [name != "" for name in gallery.identify(strangers).identities]
        assert named_rightly(gallery, known) > max(before - 0.1, 0.5)
    assert np.mean(fooled) <= 0.03


def test_strangers_who_are_far_out_of_focus_are_seldom_named(orl):
    probes = changed(orl.probe, blurred)
    rng = np.random.default_rng(0)
    fooled = []
    for _ in range(8):
        gallery = coma.Gallery()
        gallery.add(orl.gallery[rng.permutation(40)[:16].tolist()])
        fooled += [name != "" for name in gallery.identify(probes[probes.labels(gallery.people) < 0]).identities]
    assert np.mean(fooled) <= 0.025  # eight galleries are a noisy sample, and with no margin it is 0.05


def test_a_covered_entry_still_names_its_person_by_what_shows(orl):
    gallery = coma.Gallery()
    assert "partly covered" in gallery.add(changed(orl.gallery[:20], in_scarf)).notes[-1]
    assert (
        named_rightly(gallery, orl.probe[orl.probe.labels(gallery.people) >= 0]) > 0.15
    )  # a network would keep far more


def test_a_recognizer_that_ignores_the_covering_gets_the_photo_as_it_is(orl):
    upper_face = coma.Embedder(lambda crops: crops[:, 0, 30:58:2, 20:92:2].flatten(1) - 0.5)
    without_glasses = orl.gallery[[0, 2, 4, 7, 8, 9, 11, 14]]
    faces = changed(without_glasses, in_scarf)
    assert uncovered(faces, coma.Robust())[1].all()
    assert not uncovered(faces, upper_face)[1].any()


@pytest.mark.parametrize("network", [False, True])
def test_two_names_for_one_person_are_noted_and_silence_only_that_person(network, orl):
    def make_gallery():
        shipped = coma.Robust().base
        as_network = coma.LinearHead(shipped).fit(orl.train[100:]) if network else None
        return coma.Gallery(as_network)

    clean, doubled = make_gallery(), make_gallery()
    for gallery in (clean, doubled):
        gallery.add(orl.gallery[4:10])
    doubled.add(changed(orl.gallery[5], recompressed), "again")
    assert not clean.notes and "look like one person" in doubled.notes[0] and "'again' and 's6'" in doubled.notes[0]
    others = orl.probe[orl.probe.labels(["s5", "s7", "s8", "s9", "s10"]) >= 0]
    assert named_rightly(doubled, others) >= named_rightly(clean, others) - 0.1 > 0.15
    found = doubled.identify(orl.probe[orl.probe.labels(["s6"]) == 0])
    assert set(found.identities) == {""} and doubled.notes[0] in found.faces.notes
    assert not doubled.remove("again").notes


def test_one_photo_under_two_names_is_refused_though_its_marks_differ(orl):
    twice = coma.Faces.from_images(orl.gallery.images()[:1] * 2, ["Ann", "Bob"], orl.gallery.eyes[[0, 0]])
    twice.marks[1] += 2
    with pytest.raises(coma.InputError, match="given as 'Bob', and also as 'Ann'"):
        coma.Gallery().add(twice)


def test_a_wall_is_neither_enrolled_nor_named(orl):
    wall = torch.linspace(0.6, 0.7, 112).expand(1, 112, 112)
    gallery = coma.Gallery()
    gallery.add(orl.gallery[:5])
    for place in ({"boxes": [[10, 10, 80, 80]]}, {"eyes": [[30, 50], [65, 50]]}):
        faces = coma.Faces.from_images([wall], ["wall"], **place)
        with pytest.raises(coma.InputError, match="no face"):
            gallery.add(faces)
        assert gallery.identify(faces).nearest == [""]


@pytest.mark.parametrize("people", [4, 50, 600])
@pytest.mark.parametrize("decay", [0, 0.5, 1])
def test_far_holds_whatever_the_features_spectrum(people, decay):
    """With a steep spectrum, few of the 128 dimensions count, and the tail is far from the prior's."""
    generator = torch.Generator().manual_seed(people)

    def random_faces(count):
        features = torch.randn(count, 128, generator=generator) * torch.arange(5.0, 133) ** -decay
        return torch.nn.functional.normalize(features + features.std() / 3, dim=1)

    person, fooled = torch.arange(people), []
    for _ in range(max(2, 400 // people)):
        entries = random_faces(people)
        strangers = person[:, None] != person
        calibrator = ScoreCalibrator.fit(fisher_z(entries @ entries.T), strangers, person, Prior(None, 0.097))
        scores = z_scores(fisher_z(random_faces(1000) @ entries.T), calibrator.norms, person, torch.ones(people))
        fooled.append([float((scores.amax(1) > calibrator.threshold(far)).float().mean()) for far in (0.01, 0.2)])
    strict, loose = np.mean(fooled, 0)
    assert strict <= 0.013 and 0.01 < loose <= 0.22


def test_a_real_network_names_its_people_beside_odd_entries_and_after_saving(sface, orl, tmp_path):
    gallery = coma.Gallery(coma.Embedder(sface, value_range=(0, 255)))
    gallery.add(orl.gallery[:5])
    gallery.add(changed(orl.gallery[0], recompressed), "again")
    gallery.add(changed(orl.gallery[5], in_scarf))
    gallery.save(tmp_path / "people")
    gallery = coma.load(tmp_path / "people", embedder=sface)
    assert "'again' and 's1'" in gallery.notes[0]
    assert named_rightly(gallery, orl.probe[5:25:2]) >= 0.9
    assert not any(gallery.identify(changed(orl.probe[100::8], in_scarf)).identities)
    with pytest.raises(coma.InputError, match="another network"):
        coma.load(tmp_path / "people", embedder=lambda crops: sface(crops.flip(2)))


def test_a_camera_that_part_of_a_large_gallery_shares_does_not_widen_a_probes_spread_in_full():
    generator = torch.Generator().manual_seed(0)
    scores = torch.randn(200, 300, generator=generator)
    scores[:, :50] += 3  # the probes' own camera
    scores[:, 0] = 12
    norms = FaceNorms(torch.zeros(300), torch.ones(300))
    z = z_scores(scores, norms, torch.arange(300), torch.ones(300))
    rivals = scores[:, 1:].clamp(-4, 4)
    lead = scores[:, 0] - scores[:, 1:].topk(5).values.mean(1)
    with_own_spread = lead / rivals.std(1)
    assert ((z[:, 0] - z[:, 1:].topk(5).values.mean(1)) / with_own_spread).min() > 1.07
