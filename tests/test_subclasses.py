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


def test_a_subclass_loads_as_itself_or_is_not_saved(few, tmp_path):
    for model in (Louder(), coma.Recrop(Louder())):
        with pytest.raises(coma.InputError, match="Louder is your own class"):
            model.fit(few.train).save(tmp_path / "model")
    assert not (tmp_path / "model").exists()
    Registered().fit(few.train).save(tmp_path / "model")
    loaded = coma.load(tmp_path / "model")
    assert type(loaded) is Registered and torch.equal(loaded.trained_on, few.train.fingerprints())
