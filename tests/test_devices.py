"""Hot paths stay on their device, and another device gives the CPU's answers."""

import copy
from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import coma_torch as coma
from coma_torch.alignment.booster import Boosting
from coma_torch.data.degrade import Dice
from coma_torch.data.distance import rough_boxes
from coma_torch.evaluation.engine import Job
from coma_torch.recognition.gallery import Enrolled, enrol
from coma_torch.training.camera import Camera, face_tiles
from coma_torch.training.net import NetTraining

META = torch.device("meta")


class OneDevice(TorchDispatchMode):
    """Fails where an op mixes devices, which `meta` would often let pass."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        devices = {t.device.type for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor) and t.ndim}
        assert len(devices) <= 1 or op is torch.ops.aten.copy_.default, f"{op} mixes devices"
        return op(*args, **(kwargs or {}))


class Waits(TorchDispatchMode):
    """Counts the ops that would make the host wait for a GPU."""

    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        by_mask = op.__name__.startswith("index.") and any(i is not None and i.dtype == torch.bool for i in args[1])
        self.count += by_mask or op.__name__.split(".")[0] in (
            "_local_scalar_dense",
            "nonzero",
            "equal",
            "_linalg_check_errors",
        )
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", ["fisherface", "robust", "composite", "fisherface+recrop", "fisherface+retune"])
def test_staging_and_sweeping_never_read_the_device(name, few):
    """`meta` tensors hold no data, so any synchronisation raises."""
    model, offsets = coma.load_recognizer(name).fit(few.train).to(META), coma.neighbour_offsets()
    own, images = torch.zeros(9, dtype=torch.long, device=META), few.probe.images()[:9]
    with OneDevice():
        entries = model.enrol(model.stage("gallery").view(images, few.probe.marks[:9], META))
        job = Job(model, Enrolled(entries, own, 4), offsets, detailed=True)
        measures = job.measure(model.stage("probe", offsets).view(images, few.probe.marks[:9], META), own, own[:, None])
    assert measures["rank"].shape == (81, 9) and all(t.is_meta for t in measures.values())


def test_fitting_never_reads_the_device_before_it_solves(few):
    model = coma.EFisherface().to(META)
    with OneDevice():
        view = model.stage("train").view(few.train.images(), few.train.marks, META)
        next(model.passes(few.train)).update(view, None)
        assert sum(model.describe(samples).shape[0] for samples in model.virtual_samples(view)) == 81


def test_boosting_and_search_never_read_the_device():
    booster = coma.LutBooster(20, 64).reset(6, 7)
    session = Boosting(booster, torch.randint(511, (99, 6, 7)), torch.arange(99) < 30)
    booster.to(META)
    session.keys, session.weights = session.keys.to(META), session.weights.to(META)
    with OneDevice():
        session.step(4)
    with Waits() as waits:
        coma.load_aligner("mct").align_from(
            torch.rand(9, 1, 60, 60), torch.tensor([[20.0, 20], [40, 20]]).expand(9, 2, 2)
        )
    few_faces = waits.count
    with Waits() as waits:
        coma.load_aligner("mct").align_from(
            torch.rand(30, 1, 60, 60), torch.tensor([[20.0, 20], [40, 20]]).expand(30, 2, 2)
        )
    assert waits.count == few_faces and booster.tables.is_meta


def test_the_cascade_waits_once_a_stage(few):
    cascade = coma.load_detector().cascade
    with Waits() as waits:
        assert len(cascade.scan(torch.stack(few.images()[:8]) / 255).frame) >= 8
    assert waits.count == cascade.stages + 1  # and once for the peaks


def test_training_samples_are_made_on_the_device(few, device):
    camera = Camera(*face_tiles(few.images(), few.eyes), torch.zeros(2, 1, 128, 128, dtype=torch.uint8))
    module = NetTraining(camera, camera, batch=32).to(device)
    losses = module.losses(Dice(0, device))
    assert all(loss.device.type == device.type and loss.isfinite() for loss in losses.values())


@pytest.fixture(params=["float32", "tf32", "autocast"])
def precision(request, device):
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if request.param == "tf32" else "highest")
    yield torch.autocast(device.type, torch.bfloat16) if request.param == "autocast" else nullcontext()
    torch.set_float32_matmul_precision(before)


def test_every_stage_gives_the_cpus_float32_answers(few, device, precision):
    images, boxes, offsets = few.gallery.images(), rough_boxes(few.gallery.eyes, Dice(0)), coma.star_offsets(1.7)
    codes, labels = coma.census(torch.stack(few.images())[:, 0, 40:52, 30:44]), few.labels(few.people) < 4
    fitted = coma.Robust().fit(few.train)

    def stages(where):
        model = coma.EFisherface().to(where).fit(few.train)
        return {
            "sweep": coma.sweep(model, few.gallery, few.probe, offsets, scores=True).runs[0].measures["genuine"],
            "gabor": enrol(copy.deepcopy(fitted).to(where), few.gallery),
            "census": coma.census(torch.stack(images).to(where)).float(),
            "boosting": coma.LutBooster(20, 8, per_pass=1).to(where).fit(codes, labels).tables,
            "net": coma.load_aligner("net", where).align(images, boxes).eyes / 35,
            "mct": coma.load_aligner("mct", where).align(images, boxes).eyes / 35,
            "detection": coma.load_detector(device=where).detect(images).eyes / 35,
        }

    expected = stages("cpu")
    with precision:
        found = stages(device)
    torch.testing.assert_close({name: t.cpu() for name, t in found.items()}, expected, atol=1e-2, rtol=0)
