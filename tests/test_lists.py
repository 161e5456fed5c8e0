"""Lists with no header: five marks, RetinaFace's labels, and pairs."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import coma_torch as coma

MARKS = np.array([[20, 25], [40, 26], [30.5, 36], [22, 46], [38, 47]])
FILES = ["al/1.png", "al/2.png", "bo/1.png", "cy d/my 1.png", "loose_crop/9.png", "images/0--Parade/1.png"]


def joined(numbers, separator=" "):
    return separator.join(f"{number:g}" for number in np.ravel(numbers))


XY = joined(MARKS)
FACE = f"15 15 30 40 {joined(np.column_stack([MARKS, [0, 1, 0, 0, 0]]))} 0.8"
# name: the list, and the identity of its one row
FIVE_MARKS = {
    "SphereFace's LFW": ("al/1.png\t" + joined(MARKS, "\t"), "al"),
    "SphereFace's CASIA": ("al/1.png\t17\t" + joined(MARKS, "\t"), "17"),
    "IJB": (f"loose_crop/9.png {XY} 0.998", ""),
    "a whole score": (f"al/1.png {XY} 1", "al"),
    "xs first": (f"al/1.png {joined(MARKS.T)}", "al"),
    "after a box": (f"al/1.png 15 45 15 55 {XY}", "al"),
    "spaces in the path": (f"cy d/my 1.png {XY}", "cy d"),
    "commas": (f'"cy d/my 1.png",{joined(MARKS, ",")}', "cy d"),
    "decimal commas": ("al\\1.png;" + joined(MARKS, ";").replace(".", ","), "al"),
    "a title and comments": (f"Marks of May\n\nal/1.png {XY}\n# the end", "al"),
    "RetinaFace": (f"# 0--Parade/1.png\n{FACE}\n", ""),
}
PAIRS = {
    "spaces": "al/1.png al/2.png 1\nal/1.png bo/1.png 0",
    "the label first": "1 al/1.png al/2.png\n0 al/1.png bo/1.png",
    "a header": "img1,img2,same\nal/1.png,al/2.png,True\nal/1.png,bo/1.png,False",
    "another header": "this,that,same\nal/1.png,al/2.png,yes\nal/1.png,bo/1.png,no",
    "another order": "same,img2,img1\n1,al/2.png,al/1.png\n0,bo/1.png,al/1.png",
    "more columns": ",same,img_2,img_1,fold\n0,1.0,al/2.png,al/1.png,\n1,0e0,bo/1.png,al/1.png,1",
    "another machine": "D:\\set\\al\\1.png;D:\\set\\al\\2.png;1\nD:\\set\\al\\1.png;D:\\set\\bo\\1.png;-1",
    "another suffix": "AL/1.jpg\tAL/2.jpg\t1\nAL/1.jpg\tBO/1.jpg\t0",
    "two lines a pair": "al/1.png 7\nal/2.png 7\nal/1.png 0\nbo/1.png 0",
    "a missing image": "al/1.png al/2.png 1\nal/1.png ed/2.png 0\nal/1.png bo/1.png 0",
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("lists")
    for i, name in enumerate(FILES):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (60, 70), i).save(root / name)
    return root


def saved(root, text, name="list.txt"):
    (root / name).parent.mkdir(exist_ok=True)
    (root / name).write_text(text)
    return root / name


def pairs_of(root, text):
    return coma.load_pairs(saved(root, text), coma.load_faces(saved(root, "\n".join(FILES[:4]), "paths.txt")))


@pytest.mark.parametrize("name", FIVE_MARKS)
def test_five_marks(name, root):
    text, identity = FIVE_MARKS[name]
    faces = coma.load_faces(saved(root, text))
    assert faces.identities == [identity] and faces.marks.tolist() == [MARKS.tolist()]


def test_ijbs_images_are_beside_its_meta_folder(root):
    faces = coma.load_faces(saved(root, f"9.png {XY} 0.9", "meta/ijbc_name_5pts_score.txt"))
    assert faces.sources == [root / "loose_crop/9.png"]


@given(st.floats(-0.7, 0.7), st.floats(0.5, 9), st.integers(100, 900), st.booleans(), st.booleans())
def test_the_order_of_the_numbers_is_found_at_any_pose(root, roll, scale, shift, xs_first, score):
    turn = np.array([[np.cos(roll), np.sin(roll)], [-np.sin(roll), np.cos(roll)]])
    marks = (MARKS @ turn * scale + [shift + 300, 400]).round(1)
    numbers = [*np.ravel(marks.T if xs_first else marks), *([0.9] if score and not xs_first else [])]
    faces = coma.load_faces(saved(root, f"al/1.png {joined(numbers)}"))
    torch.testing.assert_close(faces.marks[0], torch.tensor(marks).float())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"al/1.png {joined(MARKS[[1, 0, 2, 4, 3]])}", "line 1: these 10 numbers are not the image-left eye"),
        (f"al/1.png {XY}\nal/2.png {XY} 3 4", "line 2: .* is not a path and 10 numbers"),
        (f"al/1.png n/a {XY[3:]}\nal/2.png {XY}", "line 1: .* is not a path and 10 numbers"),
        ("# al/1.png\n1 2 3", "line 2: .*neither"),
        (PAIRS["spaces"], "lists pairs"),
        ('{\n"images": [{"file_name": "al/1.png"}]}', "is JSON.*Convert it to a CSV"),
        ("<dataset><images><image file='al/1.png'/></images></dataset>", "is XML.*Convert it to a CSV"),
    ],
)
def test_other_lists_are_refused_with_the_cause(text, message, root):
    with pytest.raises(coma.InputError, match=f"list.txt.*{message}"):
        coma.load_faces(saved(root, text))


def test_retinaface_has_several_faces_and_unmarked_ones(root):
    unmarked = "5 6 20 21" + " -1.0" * 15 + " 0.3"
    profile = FACE.replace("40 26", "20 25")
    text = f"# al/1.png\n{FACE}\n{unmarked}\n{profile}\n1 1 0 0\n# al/2.png\n# bo/1.png\n7 8 30 31\n"
    faces = coma.load_faces(saved(root, text))
    assert faces.sources == [root / FILES[i] for i in (0, 0, 0, 1, 2)] and not faces.people
    assert faces.marked.tolist() == [True, False, False, False, False]
    assert faces.boxes.nan_to_num()[:, 0].tolist() == [15, 5, 15, 0, 7]


@pytest.mark.parametrize("name", PAIRS)
def test_pairs_by_path(name, root):
    pairs = pairs_of(root, PAIRS[name])
    assert pairs.first.sources == [root / "al/1.png"] * 2
    assert pairs.second.sources == [root / "al/2.png", root / "bo/1.png"]
    assert pairs.same.tolist() == [True, False]
    assert bool(pairs.first.notes) == (name == "a missing image")


def test_pairs_take_paths_with_spaces(root):
    pairs = pairs_of(root, "al/1.png al/2.png 1\ncy d/my 1.png bo/1.png 0")
    assert pairs.first.identities == ["al", "cy d"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("al/1.png al/2.png 1\n2.png 1.png 0", r"line 2: 1.png may be .*al/1.png or .*bo/1.png"),
        ("al/1.png al/2.png 0\nal/1.png bo/1.png 1", "every label contradicts"),
        ("al/1.png al/2.png 1\nal/1.png bo/1.png 0.4", "line 2: expected"),
        ("al/1.png al/2.png 1", "both needed"),
    ],
)
def test_unclear_pairs_are_refused(text, message, root):
    with pytest.raises(coma.InputError, match=message):
        pairs_of(root, text)


def test_lfw_names_that_fit_two_files_are_refused(tmp_path):
    paths = [saved(tmp_path, "", name) for name in ("x/A_0001.png", "y/A_0001.png", "A_0002.png", "B_0001.png")]
    with pytest.raises(coma.InputError, match=r"line 1: A_0001 may be .*x/A_0001.png or .*y/A_0001.png"):
        coma.load_pairs(saved(tmp_path, "A 1 2\nA 2 B 1"), coma.load_faces(paths))


@given(
    st.sampled_from([text for text, _ in FIVE_MARKS.values()] + list(PAIRS.values())),
    st.text(',;\t"\n\r\\#./e9-\0 ', max_size=12),
    st.integers(0, 70),
)
def test_damage_never_gives_another_kind_of_error(root, text, junk, at):
    damaged = text[:at] + junk + text[at:]
    try:
        faces = pairs_of(root, damaged).first if text in PAIRS.values() else coma.load_faces(saved(root, damaged))
    except coma.InputError as error:
        assert "list.txt" in str(error)
    else:
        assert all(path.is_file() for path in faces.sources)
