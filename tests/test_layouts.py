"""Folders as people arrange them: each gives the people and the split that were meant, or names what is unclear."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.datasets import ImageFolder

import coma_torch as coma
from coma_torch.data.names import clean_name, name_key

# Each image's place, and after the colon its identity and its split.
READ = {
    "train and test": "train/a:a:train test/a:a:probe",
    "any case": "TRAIN/a:a:train Val/a:a:probe",
    "all three": "train/a:a:train valid/a:a:validation test/a:a:probe",
    "other words": "enrollment/a:a:gallery queries/a:a:probe training_set/b:b:train",
    "the set's name in each": "orl_train/a:a:train orl_eval/a:a:probe",
    "within people": "a/train:a:train a/dev:a:probe b/train:b:train b/dev:b:probe",
    "within one person": "a/gallery:a:gallery a/probes:a:probe",
    "unpacked twice": "train/train/a:a:train test/test/a:a:probe",
    "unlabelled probes": "train/a:a:train test::probe",
    "people beside probes": "people/a:a:gallery people/b:b:gallery probes::probe",
    "people beside strangers": "known_faces/a:a:gallery strangers/b:b:probe",
    "a wrapper": "dataset/a:a: dataset/b:b:",
    "two wrappers": "archive/faces/a/day1:a: archive/faces/b:b:",
    "a wrapped split": "orl/train/a:a:train orl/test/a:a:probe",
    "wrapped loose images": "images::",
    "sittings": "a/beach:a: a/office:a: b/beach:b: b/train:b:",
    "one person's sittings": "a/2024-05-01:a: a/session2:a:",
    "one person": "a:a:",
    "people called Val and Dev": "Val/x:Val: Dev:Dev: a:a:",
    "only Val and Dev": "Val:Val: Dev:Dev:",
}
REFUSED = {
    "a folder beside the split": ("train/a test/a extra/a", "look like a split, and 'extra'"),
    "a parent": ("people/a people/b camera", "'people' looks like a set of images"),
    "two sets of people": ("people/a staff/b", "'people' looks like a set of images"),
    "probes among people": ("a b probes", "'probes' looks like a set of images"),
    "a parent of sets": ("orl/images/a yale/images/b", "'orl' looks like a set of images"),
    "a set or a person": ("orl/a orl/b", r"may be a set of people \('a', 'b'\) or one person"),
    "the same with a stray image": ("orl/a orl/b orl", "may be a set of people"),
    "test beside query": ("train/a test/a query/a", "both 'query' and 'test'"),
    "images on no side": ("a/train a/test b", "are on no side"),
}


def make(root, places):
    paths = [root / place / "1.png" for place in places]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8)).save(path)
    return paths


@pytest.mark.parametrize("door", [str, ImageFolder])
@pytest.mark.parametrize("name", READ)
def test_it_reads_as_meant(name, door, tmp_path):
    places, identities, splits = zip(*(entry.split(":") for entry in READ[name].split()), strict=True)
    paths = make(tmp_path, places)
    faces = coma.load_faces(door(tmp_path))
    found = zip(faces.sources, faces.identities, faces.splits, strict=True)
    assert sorted(found) == sorted(zip(paths, identities, splits, strict=True))


@pytest.mark.parametrize("door", [str, ImageFolder])
@pytest.mark.parametrize("name", REFUSED)
def test_two_readings_are_refused_where_identities_matter(name, door, tmp_path):
    places, message = REFUSED[name]
    paths = make(tmp_path, places.split())
    with pytest.raises(coma.InputError, match=message):
        coma.load_faces(door(tmp_path))
    faces = coma.load_faces(door(tmp_path), need_identities=False)
    assert sorted(faces.sources) == sorted(paths) and not faces.people


def test_a_stray_image_does_not_hide_the_split(tmp_path):
    make(tmp_path, ["train/a", "test/a", "."])
    faces = coma.load_faces(tmp_path)
    assert faces.splits == ["probe", "train"] and "1 images lie outside the split" in faces.notes[-1]


def test_files_named_after_their_folders_show_a_wrapper(tmp_path):
    for path in make(tmp_path, ["funneled/Al_Bo", "funneled/Cy"]):
        path.rename(path.with_name(f"{path.parent.name}_0001.png"))
    assert coma.load_faces(tmp_path).people == ["Al_Bo", "Cy"]


def test_validation_images_are_on_no_side_and_read_back(tmp_path):
    make(tmp_path, ["gallery/a", "val/a", "test/a"])
    coma.write_manifest(tmp_path / "all.csv", coma.load_faces(tmp_path))
    faces = coma.load_faces(tmp_path / "all.csv")
    assert len(faces) == 3 and [path.parts[-3] for path in faces.probe.sources] == ["test"]


def test_folders_that_differ_invisibly_are_one_person(tmp_path):
    make(tmp_path, ["Bob Ray", "Bob  Ray", "Bob\N{NO-BREAK SPACE}Ray\N{ZERO WIDTH SPACE}"])
    assert coma.load_faces(tmp_path).identities == ["Bob Ray"] * 3


def test_a_joiner_stays_where_it_shapes_letters():
    persian = "\u0639\u0644\u06cc\u200c\u0631\u0636\u0627"
    assert clean_name(persian) == persian and clean_name("A\u200cnn") == "Ann"


@given(st.text("aE\u0301\u00e9 \u00a0\u200b\u200d\ufeff\t\u0639", max_size=8))
def test_cleaning_a_name_is_final_and_keeps_its_key(text):
    assert clean_name(clean_name(text)) == clean_name(text)
    assert name_key(f" {text.upper()}\u200b") == name_key(clean_name(text))


def test_train_and_test_folders_are_swept_as_meant(photos, cli, tmp_path):
    people = sorted(photos.iterdir())[:4]
    for person in people:
        for side, number in (("train", 1), ("train", 2), ("train", 3), ("test", 6)):
            (tmp_path / "set" / side / person.name).mkdir(parents=True, exist_ok=True)
            (tmp_path / "set" / side / person.name / f"{number}.png").symlink_to(person / f"{number}.png")
    faces = coma.load_faces(tmp_path / "set")
    assert faces.gallery.sources == faces.train.sources and (len(faces.gallery), len(faces.probe)) == (12, 4)
    printed = cli("sweep", "set", "--recognizer", "fisherface", "--quick", "--out", "run")
    assert "the train rows were enrolled" in printed


def test_only_commands_that_need_identities_refuse_an_unclear_layout(cli, tmp_path):
    make(tmp_path / "set", ["orl/a", "orl/b"])
    assert "2 have no face" in cli("align", "set", "--out", "eyes.csv")
    assert "may be a set of people" in cli("enrol", "set", "--out", "gallery.safetensors", status=2)
