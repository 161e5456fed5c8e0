import errno
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

import coma_torch as coma
from coma_torch.cli.config import parse
from coma_torch.training.recipes import checked_options

ROOT = Path(__file__).parents[1]
QUICK = ("--recognizer", "fisherface", "--range", 3, "--step", 3)


def read(path):
    return pd.read_csv(path, dtype={"identity": str}, keep_default_na=False)


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_help_does_not_import_torch():
    code = "import sys; from coma_torch.cli.main import main\n"
    code += "try: main(['--help'])\nfinally: print('torch' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "sweep" in printed and printed.endswith("False\n")


def test_demo(cli):
    assert "looked for their eyes" in cli("demo")
    r_star = read("coma-demo/summary.csv").groupby("recognizer")["r_star"].mean()
    assert r_star["fisherface"] < r_star["e-fisherface"] < 0.97 < r_star["robust"]


def test_sweep_writes_a_run_that_repeats_and_redraws(cli, manifest):
    cli(
        "sweep",
        manifest,
        "--out",
        "run",
        "--figures",
        "pdf",
        "--figures",
        "svg",
        "--jitter",
        1,
        "--draws",
        5,
        "--far",
        0.05,
    )
    table, page = read("run/summary.csv"), Path("run/report.html").read_text()
    assert list(table.columns[:5]) == ["recognizer", "axis", "r0", "r_star", "R"] and len(table) == 8
    assert {"curves.pdf", "translation.svg", "verification.csv", "table.tex", "split.csv"} <= set(os.listdir("run"))
    assert "mean face" in page and "suffer most" not in page and not re.search(r'(src|href)="(?!data:)', page)
    assert yaml.safe_load(Path("run/config.yaml").read_text())["versions"]["coma_torch"] == coma.__version__

    cli("sweep", "--config", "run/config.yaml", "--out", "again", "--recognizer", "fisherface", "--show-faces")
    assert read("again/summary.csv").equals(table[:4]) and "suffer most" in Path("again/report.html").read_text()
    before = snapshot("run")
    assert "exists" in cli("sweep", manifest, "--out", "run", status=2)
    assert "truncate" in cli("report", "run", "--sigma", 3, status=2)
    cli("report", "run", "--sigma", 0.5)
    assert (read("coma-report/summary.csv")["r_star"][:3] > table["r_star"][:3]).all()
    cli("report", "run", "again", "--out", "both")
    assert snapshot("run") == before and read("both/summary.csv")["recognizer"].nunique() == 3
    Path("run/report.html").unlink()
    cli("report", "run")
    assert read("run/summary.csv").equals(table) and Path("run/report.html").exists()


def test_folders_need_no_marks_and_their_split_is_saved(cli, photos):
    printed = cli("sweep", photos, *QUICK)
    assert "looked for their eyes" in printed and "made with seed 0" in printed
    cli("sweep", "coma-sweep/split.csv", *QUICK)
    assert read("coma-sweep/summary.csv").equals(read("coma-sweep-2/summary.csv"))
    assert read("coma-sweep/summary.csv")["r0"][0] > 0.85


def test_fit_then_sweep_the_saved_file(cli, manifest):
    cli("fit", manifest, "--recognizer", "fisherface", "--out", "mine.safetensors")
    assert "exists" in cli("fit", manifest, "--out", "mine.safetensors", status=2)
    cli("sweep", manifest, *QUICK, "--recognizer", "mine.safetensors", "--recognizer", "mine.safetensors+recrop")
    r_star = read("coma-sweep/summary.csv")["r_star"]
    assert r_star[:3].tolist() == r_star[3:6].tolist() != r_star[6:].tolist()


def test_your_own_model_measured_errors_pairs_and_drift(cli, manifest, photos, tmp_path):
    Path("my_faces.py").write_text("def embed(x):\n    return x[:, 0, ::6, ::6].flatten(1) - 0.5\n")
    own = ("--recognizer", "my_faces:embed", "--template", "ban", "--no-paper-axes")
    cli("align", manifest, "--aligner", "mct", "--out", "mct.csv")
    np.save("mine.npy", np.ones((2, 2, 2)))
    cli(
        "sweep",
        manifest,
        *own,
        "--measured",
        "mct.csv",
        "--draws",
        9,
        "--offsets",
        "mine.npy",
        "--rank",
        2,
        "--out",
        "a",
    )
    assert read("a/summary.csv")["axis"].tolist() == ["measured", "offsets"]
    cli("sweep", photos / "s1", *own, "--worst", 1, "--out", "b")
    assert read("b/summary.csv")["drift"][0] > 0 and '<img class="face"' not in Path("b/report.html").read_text()

    for person in range(1, 13):
        (tmp_path / f"lfw/s{person}").mkdir(parents=True)
        for n in (1, 2):
            shutil.copy(photos / f"s{person}/{n}.png", f"lfw/s{person}/s{person}_000{n}.png")
    Path("pairs.txt").write_text("".join(f"s{p}\t1\t2\ns{p}\t1\ts{p % 12 + 1}\t2\n" for p in range(1, 13)))
    cli("sweep", "lfw", "--pairs", "pairs.txt", "--recognizer", "robust", "--far", 0.1, "--quick", "--out", "c")
    assert read("c/summary.csv")["eer0"][0] < 0.2


def test_names_stay_text(cli, manifest):
    faces, name = coma.load_faces(manifest), "=<script>$\\x_1$"
    faces = replace(faces, identities=[name if who == "s2" else who for who in faces.identities])
    result = coma.sweep({name: coma.Eigenface().fit(faces.train)}, faces.gallery, faces.probe)
    page = coma.save_run(result, "run").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert read("run/summary.csv")["recognizer"][0] == "'" + name
    assert r"=\textless{}script\textgreater{}\$\textbackslash{}x\_1\$" in Path("run/table.tex").read_text()
    coma.write_manifest("named.csv", faces)
    cli("identify", faces.probe.sources[5], "--gallery", "named.csv", "--out", "who.csv")
    assert read("who.csv")["identity"][0] == "'" + name and coma.load_faces("who.csv").identities == [name]


def test_align_keeps_rows_in_order_and_crops_apart(cli, photos):
    Image.new("L", (80, 80), 90).save("blank.png")
    rows = [f"{photos}/s2/1.png,10,20,72,84", "blank.png,,,,", f"{photos}/s1/1.png,,,,", "blank.png,9,9,40,45"]
    Path("in.csv").write_text("\n".join(["path,box_x,box_y,box_w,box_h", *rows]))
    assert "one of the inputs" in cli("align", "in.csv", "--out", "in.csv", "--overwrite", status=2)
    cli("align", "in.csv", "--out", "deep/out.csv", "--crops", "crops", "--template", "ban")
    faces = coma.load_faces("deep/out.csv")
    assert faces.marked.tolist() == [True, False, True, False] and faces.sources[2].samefile(photos / "s1/1.png")
    assert (read("deep/out.csv")["confidence"] > 0.5).tolist() == [True, False, True, False]
    assert [Image.open(path).size for path in Path("crops").iterdir()] == [(40, 45)] * 2
    cli("sheet", "deep/out.csv", "--out", "sheet.png")
    assert (np.array(Image.open("sheet.png")) == (0, 229, 255)).all(-1).any()


def test_enrol_and_identify(cli, manifest, photos):
    cli("enrol", manifest, "--out", "people.safetensors")
    cli("enrol", "--update", "people.safetensors", "--remove", "s2")
    for person, expected in (("s2", ""), ("s6", "s6")):
        cli("identify", photos / person, "--gallery", "people.safetensors", "--out", f"{person}.csv")
        table = read(f"{person}.csv")
        assert (
            list(table.columns[:4]) == ["path", "identity", "score", "box_x"]
            and (table["identity"] == expected).sum() >= 9
        )


@pytest.mark.parametrize("options", [("--widths", 40, 13), ("--as-they-are", "--boxes", "detector")])
def test_compare(options, cli, manifest):
    cli("compare", manifest, "--aligner", "none", "--aligner", "net", "--aligner", manifest, "--draws", 1, *options)
    table = read("coma-compare/summary.csv")
    assert list(table.columns[:5]) == ["aligner", "width", "eye_error", "rank1", "ms_per_face"]
    assert float(table["eye_error"][0]) > float(table["eye_error"][1]) > float(table["eye_error"][2])
    cli("report", "coma-compare")
    assert read("coma-compare/summary.csv").equals(table)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sweep", "nowhere.csv"], "nowhere.csv: no such file"),
        (["sweep"], "needs FACES"),
        (["sweep", "FACES", "--recognizer", "fisher"], "Unknown recognizer"),
        (["sweep", "FACES", "--recognizer", "no_such_module:model"], "cannot be loaded"),
        (["sweep", "FACES", "--recognizer", "FACES"], "is damaged, or is not a coma_torch model"),
        (["sweep", "FACES", "--recognizer", "model.ckpt"], "pickle"),
        (["sweep", "FACES", "--step", "0.001"], "limit"),
        (["sweep", "FACES", "--sigma", "2"], "truncate"),
        (["sweep", "FACES", "--config", "typo.yaml"], "unknown option 'sigmaa'"),
        (["sweep", "FACES", "--config", "type.yaml"], "'wide' is not a valid value for sigma"),
        (["align", "FACES", "--out", "typo.yaml/x.csv"], "is a file, not a folder"),
        (["align", "FACES", "--aligner", "best", "--out", "x.csv"], "Unknown aligner"),
        (["train", "FACES", "--model", "net", "--out", "x", "--set", "epoch=3"], "no option 'epoch'"),
        (["report", "."], "no finished sweep"),
    ],
)
def test_bad_input_gets_a_message_and_leaves_nothing(arguments, cause, cli, manifest):
    Path("typo.yaml").write_text("sigmaa: 1")
    Path("type.yaml").write_text("sigma: wide")
    assert cause in cli(*[manifest if word == "FACES" else word for word in arguments], status=2)
    assert sorted(os.listdir()) == ["type.yaml", "typo.yaml"]


@pytest.mark.parametrize(
    ("failure", "status", "words"),
    [(OSError(errno.ENOSPC, "No space left"), 1, "out.csv: No space left"), (KeyboardInterrupt(), 130, "Stopped")],
)
def test_a_full_disk_or_ctrl_c_keeps_the_earlier_file(failure, status, words, cli, photos, monkeypatch):
    Path("out.csv").write_text("earlier")

    def write_half(path, content):
        path.write_text("half")
        raise failure

    monkeypatch.setattr(Path, "write_bytes", write_half)
    assert words in cli("align", photos / "s1/1.png", "--out", "out.csv", "--overwrite", status=status)
    assert os.listdir() == ["out.csv"] and Path("out.csv").read_text() == "earlier"


@pytest.mark.parametrize("config", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_shipped_configs_are_valid(config):
    command = re.search(r"# +coma (\w+) .*--config", config.read_text())[1]
    arguments = parse([command, "--config", str(config)])
    assert arguments.out
    if command == "train" and arguments.model != "gabor":
        checked_options(arguments.model, yaml.safe_load(config.read_text())["set"])
