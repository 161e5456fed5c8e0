import numpy as np
import pytest
import torch

import coma_torch as coma
from coma_torch.evaluation.aligners.scenes import make_scene


def rates(gallery, probes):
    pairs = list(zip(probes.identities, gallery.identify(probes).identities, strict=True))
    return np.mean([a == b for a, b in pairs if a in gallery.names]), np.mean(
        [b != "" for a, b in pairs if a not in gallery.names]
    )


@pytest.mark.parametrize("people", [1, 4, 20])
def test_strangers_come_back_unknown(people, orl, device):
    found = []
    for start in range(0, 40, max(people, 10)):
        gallery = coma.Gallery().to(device)
        gallery.add(orl.gallery[start : start + people])
        found.append(rates(gallery, orl.probe))
    named, fooled = np.mean(found, 0)
    assert named > 0.6 and fooled < 0.025


@pytest.mark.parametrize("people", [4, 12])
def test_a_recognizer_fitted_on_the_gallery_is_not_fooled_by_its_own_fit(people, orl):
    gallery = coma.Gallery(coma.Fisherface())
    gallery.add(orl.train[: 5 * people])
    assert rates(gallery, orl.probe)[1] < 0.03


def test_a_large_photo_against_a_tiny_probe(orl):
    tiny, rank1 = make_scene(orl.probe[::2], 13, 1, "simulated", None, 0).faces, []
    for recognizer in (coma.Robust(), coma.Robust(widths=())):
        gallery = coma.Gallery(recognizer)
        gallery.add(orl.gallery)
        rank1.append(np.mean([a == b for a, b in zip(gallery.identify(tiny).nearest, tiny.identities, strict=True)]))
    assert rank1[0] > max(rank1[1], 0.7)


def test_add_remove_save_and_frames(orl, device, tmp_path):
    gallery, images = coma.Gallery().to(device), orl.gallery.images()
    gallery.add([images[5], images[1], images[2]], ["=a", "007", "c"])
    assert "enrolled already" in gallery.add(images[5:6], "=a").notes[-1]
    gallery.remove("c").save(tmp_path / "people")
    gallery, probes = coma.load(tmp_path / "people", device), orl.probe.images()
    frame = torch.cat([probes[25], probes[5]], 2)[0].numpy()
    found = gallery.identify([frame, np.zeros((99, 99), np.uint8), probes[10]], every_face=True)
    assert gallery.people == ["=a", "007"] and found.row.tolist() == [0, 0, 1, 2]
    assert sorted(found.identities[:2]) == ["007", "=a"] and found.identities[2:] == ["", ""]
    assert found.scores.isnan().tolist() == [False, False, True, False]


def test_enrolment_never_guesses(orl):
    gallery, images = coma.Gallery(), orl.gallery.images()
    for photos, names, cause in (
        ([torch.cat(images[:2], 2)], ["a"], "several faces"),
        ([torch.zeros(1, 99, 99)], ["a"], "no face"),
        ([images[0], images[0]], ["a", "b"], "also as 'a'"),
    ):
        with pytest.raises(coma.InputError, match=cause):
            gallery.add(photos, names)
    assert not gallery.people


def test_too_few_people_for_an_unknown_recognizer_need_a_threshold(orl):
    gallery = coma.Gallery(coma.Embedder(lambda x: x[:, 0, ::4, ::4].flatten(1) - 0.5))
    gallery.add(orl.gallery[:2])
    with pytest.raises(coma.InputError, match="too few"):
        gallery.identify(orl.probe[:2])
    assert gallery.identify(orl.gallery[:3], threshold=0.999).identities == ["s1", "s2", ""]
