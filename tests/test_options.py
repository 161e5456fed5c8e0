"""No option is dropped, misread or left unbounded."""

import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import coma_torch as coma
from coma_torch.cli.config import parse
from coma_torch.cli.unused_options import check_options


@pytest.fixture
def configured(tmp_path):
    def parsed(command, text, *flags):
        (tmp_path / "options.yaml").write_text(text)
        return parse([command, "--config", str(tmp_path / "options.yaml"), *flags])

    return parsed


@pytest.mark.parametrize(
    ("command", "text", "cause"),
    [
        ("sweep", "far: 0.1\nseed: 1\nfar: 0.2", "lines 1 and 3: far is given twice"),
        ("sweep", "far: 0.1\nFAR: 0.2", "far is given twice"),
        ("sweep", "show-faces: yes\nshow_faces: no", "show_faces is given twice"),
        ("train", "set:\n  learning-rate: 1\n  learning_rate: 2", "lines 2 and 3: learning_rate is given twice"),
        ("train", "set: [epochs=1, Epochs=2]", "epochs twice"),
        ("train", "set: {epochs: [1]}", "not a valid value"),
        ("sweep", "value_range: 1", "not a valid value"),
        ("sweep", "[" * 5000, "not valid YAML"),
        ("sweep", "#" * 1_000_001, "limit"),
    ],
    ids=lambda value: value[:24],
)
def test_unclear_configs_are_refused(command, text, cause, configured):
    with pytest.raises(coma.InputError, match=cause):
        configured(command, text)


@given(st.lists(st.integers(0, 2), min_size=1, max_size=4))
def test_a_repeated_flag_must_agree_with_itself(seeds):
    line = ["demo", *(f"--seed={seed}" for seed in seeds)]
    if len(set(seeds)) == 1:
        assert parse(line).seed == seeds[0]
    else:
        with pytest.raises(coma.InputError, match="--seed is given twice"):
            parse(line)


def test_flags_override_the_file(configured):
    assert configured("sweep", "seed: 1", "--seed", "0").seed == 0
    assert configured("train", "set: {epochs: 1}", "--set", "epochs=2").set == ["epochs=1", "epochs=2"]
    assert configured("identify", "threshold: 0.5", "--far", "0.01").threshold is None
    assert not configured("compare", "as_they_are: true", "--widths", "13").as_they_are


def test_a_tilde_is_the_home_folder(configured, cli, photos, tmp_path, monkeypatch):
    home = tmp_path / "home"
    monkeypatch.setenv("HOME", str(home))
    arguments = configured("sweep", "out: ~/run\nfaces: ~/f\nrecognizer: [~/m+recrop]\nprobe-list: ~/p", "--pairs=~/q")
    paths = [arguments.out, arguments.faces, *arguments.recognizer, arguments.probe_list, arguments.pairs]
    assert paths == [f"{home}/{name}" for name in ("run", "f", "m+recrop", "p", "q")]
    cli("align", photos / "s1/1.png", "--out=~/eyes.csv", "--crops=~/crops")
    coma.save_run(coma.load_run(Path(__file__).parent / "stored/v1/sweep"), "~/run")
    assert {"crops", "eyes.csv", "run"} <= set(os.listdir(home))  # Matplotlib may add its cache
    assert not Path("~").exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("identify FACES --gallery a --gallery b", "--gallery is given twice"),
        ("compare FACES --widths 53 --widths 13", "--widths is given twice"),
        ("train FACES --set epochs=1 --set epochs=2", "epochs twice"),
        ("identify FACES --far 0.01 --threshold 0.5", "--far has no effect with --threshold"),
        ("compare FACES --as-they-are --widths 13", "--widths has no effect"),
        ("sweep FACES --value-range 0 255", "--value-range has no effect on fisherface or e-fisherface"),
        ("sweep FACES --recognizer robust+recrop --equalise", "--equalise has no effect on robust"),
        ("fit FACES --recognizer net.onnx+head --components 9", "--components has no effect"),
        ("identify FACES --gallery people --template csu", "--template has no effect"),
        ("align . --images elsewhere", "--images has no effect"),
        ("enrol --update gallery --remove Ann --eyes ban", "--eyes has no effect"),
        ("sweep FACES --recognizer mine:net --batch-size 1000000000", "limit"),
        ("sheet FACES --out sheet.png --count 1000000000", "limit"),
        ("train FACES --model net --out run --clutter 1000000000", "limit"),
        ("train FACES --model net --out run --set batch=1000000", "limit"),
        ("train FACES --model net --out run --set learning_rate=inf", "limit"),
        ("sweep --config missing.yaml", "missing.yaml cannot be read"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused(line, cause, cli, manifest):
    assert cause in cli(*[manifest if word == "FACES" else word for word in line.split()], status=2)
    assert not os.listdir()


def test_harmless_unused_options_get_a_note(configured):
    assert check_options(configured("sweep", "components: 9\ndraws: 100", "--recognizer", "robust")) == [
        "--components has no effect on robust."
    ]
    assert check_options(parse(["sweep", "--draws", "5"])) == ["--draws has no effect without --jitter or --measured."]
    assert not check_options(parse(["sweep", "--recognizer", "robust", "--recognizer", "gabor", "--template", "csu"]))
