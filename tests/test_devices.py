"""Hot paths stay on their device, and another device gives the CPU's answers."""

import copy
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import pytest
import torch
from simulated import DEVICE, simulation

import coma_torch as coma
from coma_torch.data.degradations.distance import rough_boxes
from coma_torch.detection.loader import shipped_detector
from coma_torch.detection.roles import with_marks
from coma_torch.recognition.chunks import faces_per_chunk
from coma_torch.recognition.enrolment import enrol
from coma_torch.runtime.devices import download, full_precision
from coma_torch.runtime.distributed import even_length
from coma_torch.runtime.rng import Rng
from coma_torch.training.aligners.fine import FineTraining
from coma_torch.training.aligners.mct import MctTraining
from coma_torch.training.aligners.net import NetTraining
from coma_torch.training.aligners.tiny import TinyTraining
from coma_torch.training.proposer import ProposerTraining
from coma_torch.training.synthetic.camera import Camera, face_tiles


@pytest.fixture(scope="module")
def unchecked(few):
    """The check of marks would leave a cached detector on the simulated device."""
    return replace(few, check_marks=False)


def waits_of(model, work, atol=1e-4):
    """How often `work(model)` waits for the simulated device, on which it must give the CPU's answer."""
    expected = work(copy.deepcopy(model))
    with simulation() as waits:
        remote = copy.deepcopy(model).to(DEVICE)
        waits.clear()
        found = work(remote)
        count = waits.total()
        torch.testing.assert_close(found.cpu(), expected, atol=atol, rtol=0)
    return count


def test_the_simulated_device_sees_what_cuda_would():
    with simulation() as waits:
        remote = coma.census(torch.rand(2, 5, 5).to(DEVICE))
        assert waits.total() == 1  # the check of the range
        with pytest.raises(AssertionError, match="mixes devices"):
            remote + torch.ones(3)


def test_download_keeps_every_type_exactly():
    tensors = [torch.tensor([True, False, True]), torch.tensor([[2**60 + 1]]), torch.rand(3, 2).T, torch.empty(0, 2)]
    with simulation() as waits:
        found = download(*(t.to(DEVICE) for t in tensors))
    torch.testing.assert_close(found, tensors, atol=0, rtol=0)
    assert waits.total() == 1


@pytest.mark.parametrize("name", ["fisherface", "robust", "composite", "fisherface+recrop", "fisherface+retune"])
def test_a_sweep_waits_once_a_chunk(name, unchecked):
    model, offsets = coma.load_recognizer(name).fit(unchecked.train), coma.star_offsets(1.7)

    def waits(probes):
        sweep = lambda m: coma.sweep(m, unchecked.gallery, probes, offsets, scores=True)  # noqa: E731
        return waits_of(model, lambda m: sweep(m).runs[0].measures["genuine"])

    stage = model.stage("probe", offsets)
    chunks = len(unchecked.probe.chunks(faces_per_chunk(stage, DEVICE, len(unchecked.probe))))
    assert waits(unchecked.probe[:9]) + chunks - 1 == waits(unchecked.probe) <= 3 + chunks


def test_a_fit_waits_only_to_solve(unchecked, monkeypatch):
    monkeypatch.setattr("coma_torch.recognition.fitting.faces_per_chunk", lambda *_: 8)
    assert waits_of(coma.EFisherface(), lambda m: m.fit(unchecked.train).bias, atol=1e-3) <= 4


def test_boosting_waits_only_to_start(few):
    codes, labels = coma.census(torch.stack(few.images())[:, 0, 40:52, 30:44]), few.labels(few.people) < 4
    short, long = (waits_of(coma.LutBooster(20, n), lambda m: m.fit(codes, labels).score(codes)) for n in (2, 32))
    assert short == long


@pytest.mark.parametrize(("name", "atol"), [("net", 0.01), ("mct", 0.5)])  # rounding can flip census bits
@pytest.mark.parametrize("as_batch", [False, True])
def test_an_aligner_waits_once_a_pass(name, atol, as_batch, few):
    images, boxes = few.images()[:40], rough_boxes(few.eyes[:40], Rng(0))

    def align(aligner):
        aligner.sure_from = None  # or an unsure fit would be tried again, with its box in other conventions
        return aligner.align(torch.stack(images).to(aligner.device) if as_batch else images, boxes).eyes

    assert 1 < waits_of(coma.load_aligner(name), align, atol=atol) <= 3


@pytest.mark.parametrize(("work", "most"), [("align", 300), ("detect", 600)])
def test_launches_do_not_grow_with_the_number_of_images(work, most, few):
    def launches(repeats):
        images = few.images()[:8] * repeats
        with simulation() as waits:
            detector = coma.load_detector(device=DEVICE)
            before = waits.launches
            if work == "align":
                detector.aligner.align_from(images, few.eyes[:8].repeat(repeats, 1, 1))
            else:
                detector.detect(images)
            return waits.launches - before

    assert launches(2) <= launches(8) <= min(most, 1.2 * launches(2))  # more images may need a further chunk


def test_two_processes_get_equal_shares_under_a_gpus_budget(monkeypatch):
    monkeypatch.setattr("coma_torch.runtime.batching._step_bytes", lambda _: 2**31)
    monkeypatch.setattr("coma_torch.runtime.distributed._active", lambda: True)
    monkeypatch.setattr("coma_torch.runtime.distributed.all_gather", list)
    monkeypatch.setattr("torch.distributed.get_world_size", lambda: 2)
    for count in (100, 1195, 3000):
        for length in (faces_per_chunk(coma.Fisherface().stage("probe"), DEVICE, count), even_length(count, 4096)):
            chunks = torch.arange(count).split(length)
            assert 0.4 <= sum(map(len, chunks[::2])) / count <= 0.6


def test_full_precision_switches_tf32_off_and_back():
    backends = (torch.backends.cuda.matmul, torch.backends.cudnn.conv)
    with tf32():
        with full_precision(torch.device("cuda")):
            assert [backend.fp32_precision for backend in backends] == ["ieee", "ieee"]
        assert [backend.fp32_precision for backend in backends] == ["tf32", "tf32"]


def test_a_full_gpu_gives_a_message_and_no_traceback(cli, manifest, monkeypatch):
    def overflow(crops):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(coma, "overflow", overflow, raising=False)
    assert "Out of memory" in cli("sweep", manifest, "--recognizer", "coma_torch:overflow", status=1)


@pytest.mark.parametrize(("name", "stages"), [("proposer", 1), ("cascade", 4)])
def test_the_detector_waits_once_a_stage(name, stages, few):
    detector, images = coma.load_detector(name), few.images()[:24]
    assert waits_of(detector, lambda d: d.propose(images).eyes) == stages + 1  # and for the peaks
    assert waits_of(detector, lambda d: d.detect(images).eyes) <= stages + 8  # and each network's pass


def test_marks_are_checked_on_the_device(few):
    eyes = few.eyes[:20].clone()
    eyes[3] *= 0.6
    faces = coma.Faces.from_images(few.images()[:20], eyes=eyes, boxes=rough_boxes(few.eyes[:20], Rng(0)))
    try:
        with simulation(), pytest.raises(coma.InputError, match=r"^Image 3: the eyes are marked"):
            with_marks(faces, "probe", DEVICE)
    finally:
        shipped_detector.cache_clear()


def test_naming_waits_once_a_chunk(unchecked):
    gallery = coma.Gallery()
    gallery.add(unchecked.gallery)
    expected = gallery.identify(unchecked.probe[:20]).scores
    with simulation() as waits:
        detector = coma.load_detector(device=DEVICE)
        gallery.to(DEVICE).identify(unchecked.probe[:20], detector=detector)
        waits.clear()
        torch.testing.assert_close(gallery.identify(unchecked.probe[:20], detector=detector).scores, expected)
    assert waits.total() == 1


@pytest.mark.parametrize(
    ("kind", "allowed"),
    [(NetTraining, 1), (TinyTraining, 0), (FineTraining, 1), (ProposerTraining, 0), (MctTraining, 0)],
)
def test_a_training_step_waits_only_to_choose_its_false_faces(kind, allowed, few):
    camera = Camera(*face_tiles(few.images(), few.marks), torch.zeros(2, 1, 128, 128, dtype=torch.uint8))
    with simulation() as waits:
        module, rng = kind(camera, camera).to(DEVICE), Rng(0, DEVICE)
        module._negatives = torch.zeros(4, 1, 32, 32).to(DEVICE)
        waits.clear()
        loss = module._ranking_loss(rng) if kind is MctTraining else sum(module.losses(rng).values())
        loss.backward()
        assert waits.total() == allowed and loss.device == DEVICE and loss.isfinite()


def test_augmenting_never_waits():
    crops = torch.rand(5, 3, 20, 20)
    expected = coma.RandomMisalignment(seed=0)(crops)
    with simulation() as waits:
        torch.testing.assert_close(coma.RandomMisalignment(seed=0)(crops.to(DEVICE)).cpu(), expected)
    assert not waits


@contextmanager
def tf32():
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


@pytest.fixture(scope="module")
def stages(unchecked):
    """A function that gives every stage's answer on a device, and those answers on the CPU."""
    faces = unchecked
    images = faces.gallery.images()
    boxes = rough_boxes(faces.gallery.eyes, Rng(0))
    offsets = coma.star_offsets(1.7)
    codes = coma.census(torch.stack(faces.images())[:, 0, 40:52, 30:44])
    labels = faces.labels(faces.people) < 4
    fitted = coma.Robust().fit(faces.train)

    def answers(where):
        model = coma.EFisherface().to(where).fit(faces.train)
        found = {
            "sweep": coma.sweep(model, faces.gallery, faces.probe, offsets, scores=True).runs[0].measures["genuine"],
            "gabor": enrol(copy.deepcopy(fitted).to(where), faces.gallery),
            "census": coma.census(torch.stack(images).to(where)).float(),
            "boosting": coma.LutBooster(20, 8, per_pass=1).to(where).fit(codes, labels).tables,
            "net": coma.load_aligner("net", where).align(images, boxes).eyes / 35,
            "mct": coma.load_aligner("mct", where).align(images, boxes).eyes / 35,
            "detection": coma.load_detector(device=where).detect(images).eyes / 35,
        }
        return {name: answer.cpu() for name, answer in found.items()}

    return answers, answers("cpu")


@pytest.mark.parametrize("precision", ["float32", "tf32", "autocast"])
def test_every_stage_gives_the_cpus_float32_answers(precision, stages, device):
    """Without --device, float32 runs on the simulated device, and autocast on the CPU."""
    answers, expected = stages
    on_cpu = device.type == "cpu"
    if precision == "tf32" and on_cpu:
        pytest.skip("TF32 needs --device cuda")
    if precision == "autocast":
        context = torch.autocast(device.type, torch.bfloat16)
    elif precision == "tf32":
        context = tf32()
    elif on_cpu:
        context = simulation()
        device = DEVICE
    else:
        context = nullcontext()
    with context:
        found = answers(device)
    assert (found.pop("mct") - expected["mct"]).abs().mean() < 3e-3  # one face may move by more
    # The CPU and the simulated device differ only in the order of sums, and autocast must be off throughout.
    torch.testing.assert_close(found, {name: expected[name] for name in found}, atol=2e-4 if on_cpu else 1e-2, rtol=0)
