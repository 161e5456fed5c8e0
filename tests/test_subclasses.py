"""The user's own subclasses of `Recognizer`."""

from pathlib import Path

import pandas as pd
import pytest
import torch

import coma_torch as coma

OWN = """
import coma_torch as coma

class Pixels(coma.Recognizer):
    template = "ban"

    def __init__(self, step=2, helper=print):
        super().__init__()
        self.every = step

    def embed(self, view):
        return view.pixels(self.template)[..., :: self.every] - 0.5
"""


class Louder(coma.Fisherface):
    def describe(self, view):
        return super().describe(view) * 2


class Registered(Louder):
    kind = "registered-in-a-test"


def test_a_subclass_runs_in_a_sweep_and_is_compared_by_cosine(cli, manifest):
    Path("own_recognizer.py").write_text(OWN)
    cli("sweep", manifest, "--recognizer", "own_recognizer:Pixels", "--scores", "--quick", "--out", "run")
    assert set(pd.read_csv("run/summary.csv")["recognizer"]) == {"Pixels"}
    genuine = coma.load_run("run").runs[0].measures["genuine"]
    assert 0.5 < genuine.mean() < genuine.max() <= 1


def test_a_wrong_shape_is_named(few):
    class Flat(coma.Recognizer):
        template = coma.TEMPLATES["ban"]

        def embed(self, view):
            return view.pixels(self.template).flatten(0, 1)

    with pytest.raises(coma.InputError, match=r"Flat.embed must return an \(S, N, D\)"):
        coma.sweep(Flat(), few.gallery, few.probe)


class ByView(coma.Recognizer):
    template = "arcface"
    channels = 3

    def embed(self, view):
        return view.crop(self.template)[..., ::8, ::8].flatten(2) - 0.5


class ByCrops(coma.Recognizer):
    template = "arcface"
    channels = 3

    def forward(self, crops):
        return crops[..., ::8, ::8].flatten(1) - 0.5


def test_embed_alone_gives_forward():
    crops = torch.rand(3, 3, 112, 112, generator=torch.Generator().manual_seed(0), requires_grad=True)
    found, expected = ByView()(crops), torch.nn.functional.normalize(ByCrops()(crops))
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), crops) for each in (found, expected)))
    torch.testing.assert_close(coma.Recrop(ByCrops())(crops), expected)


def test_forward_alone_runs_in_a_sweep(few):
    runs = coma.sweep([ByView(), ByCrops()], few.gallery, few.probe, coma.star_offsets(1), scores=True).runs
    torch.testing.assert_close(runs[0].measures["genuine"], runs[1].measures["genuine"])


def test_a_class_with_neither_or_with_a_wrong_forward_is_named(few):
    class Empty(coma.Recognizer):
        template = "ban"

    class Unflattened(Empty):
        def forward(self, crops):
            return crops

    with pytest.raises(coma.InputError, match=r"Empty .* Implement embed\(view\) or forward\(crops\)"):
        Empty()(torch.rand(1, 1, 45, 40))
    with pytest.raises(coma.InputError, match=r"Empty .* Implement"):
        coma.sweep(Empty(), few.gallery, few.probe)
    with pytest.raises(coma.InputError, match=r"Unflattened.forward must return a \(B, D\)"):
        coma.sweep(Unflattened(), few.gallery, few.probe)


def test_forward_follows_a_subclass_that_changes_embed(few):
    class Shorter(coma.Eigenface):
        def embed(self, view):
            return super().embed(view)[..., :5]

    crops = torch.rand(2, 1, 64, 64, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.normalize(coma.Eigenface().fit(few.train)(crops)[:, :5])
    torch.testing.assert_close(Shorter().fit(few.train)(crops), expected, atol=1e-4, rtol=0)


def test_a_subclass_that_holds_a_network_says_so():
    model = ByView()
    assert not model.wraps_network
    model.parts_of_it = torch.nn.ModuleList([coma.Embedder(torch.nn.Flatten())])
    assert model.wraps_network


def test_a_subclass_loads_as_itself_or_is_not_saved(few, tmp_path):
    for model in (Louder(), coma.Recrop(Louder())):
        with pytest.raises(coma.InputError, match="Louder is your own class"):
            model.fit(few.train).save(tmp_path / "model")
    assert not (tmp_path / "model").exists()
    Registered().fit(few.train).save(tmp_path / "model")
    loaded = coma.load(tmp_path / "model")
    assert type(loaded) is Registered and torch.equal(loaded.trained_on, few.train.fingerprints())


def test_a_subclass_that_changes_the_features_is_not_screened_as_its_base(few):
    class Halved(coma.Fisherface):
        def embed(self, view):
            return super().embed(view)[..., :2]

    model = Halved().fit(few.train)
    quick, exhaustive = (coma.sweep(model, few.gallery, few.probe, scores=scores).hits for scores in (False, True))
    assert torch.equal(quick, exhaustive) and exhaustive.float().mean() < 0.8
