"""The field's annotation formats, folders, and images as they come."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.datasets import ImageFolder

import coma_torch as coma
from coma_torch.data.copies.search import find_copies
from coma_torch.data.pixels import decode
from coma_torch.data.pixels.arrays import read_pixels

GREY = (np.add.outer(np.arange(48) * 2, np.arange(64) * 2) + 10).astype(np.uint8)
POINTS = "".join(
    f"{11 + i % 6 if 36 <= i < 42 else 31 + i % 6 if 42 <= i < 48 else 25} {21 if 36 <= i < 48 else 40}\n"
    for i in range(68)
)

# name: the files, what is loaded, and the expected identity and eyes
FORMATS = {
    "BioID": ({"p/x.pgm": None, "p/x.eye": "#LX\tLY\tRX\tRY\n40\t21\t12\t20"}, ".", "p", [12, 20, 40, 21]),
    "BioID, one file": ({"x.pgm": None, "x.eye": "#LX LY RX RY\r\n40 21 12 20\r\n"}, "x.eye", "", [12, 20, 40, 21]),
    "68 points": (
        {"x.JPG": None, "x.pts": f"version: 1\nn_points:  68\n{{\n{POINTS}}}"},
        "x.JPG",
        "",
        [12.5, 20, 32.5, 20],
    ),
    "FERET": (
        {"data/00123fa010_930831.tif": None, "c.txt": "00123fa010_930831   12 20   40 21   25 30   25 40   \n"},
        "c.txt",
        "00123",
        [12, 20, 40, 21],
    ),
    "FERET, eyes only": (
        {"00123fb010_960530.pgm": None, "c.txt": "00123fb010_960530\t12.5\t20\t40\t21\n"},
        "c.txt",
        "00123",
        [12.5, 20, 40, 21],
    ),
    "MTFL": (
        {
            "lfw/Al_Bo_0001.jpg": None,
            "t.txt": " lfw\\Al_Bo_0001.jpg 13.0 41.0 26 16 36 21.0 22.0 30 40 40 1 2 2 3\r\n \r\n",
        },
        *("t.txt", "Al_Bo", [12, 20, 40, 21]),
    ),
    "CelebA": (
        {
            "img_align_celeba/000001.jpg": None,
            "identity_CelebA.txt": "000001.jpg 2880\n",
            "list_landmarks_align_celeba.txt": "1\nlefteye_x lefteye_y righteye_x righteye_y nose_x nose_y\n"
            "000001.jpg 12  20  40 21 25 30 15 40 35 40\n",
        },
        *("list_landmarks_align_celeba.txt", "2880", [12, 20, 40, 21]),
    ),
    "path;label": ({"s1/1.pgm": None, "at.csv": "s1\\1.pgm;007\n"}, "at.csv", "007", None),
}


def write(folder, files):
    for i, (name, text) in enumerate(files.items()):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.roll(GREY, i, 1)).save(path) if text is None else path.write_bytes(text.encode())


@pytest.mark.parametrize("name", FORMATS)
def test_annotation_formats(name, tmp_path):
    files, source, identity, eyes = FORMATS[name]
    write(tmp_path, files)
    faces = coma.load_faces(tmp_path / source)
    assert faces.identities == [identity] and faces.images()[0].shape == (1, 48, 64)
    assert faces.eyes.flatten().tolist() == eyes if eyes else not faces.marked.any()


def test_ferets_lists_give_the_split(tmp_path):
    stems = [f"0000{person}{kind}010_930831" for person in (1, 2) for kind in ("fa", "fb", "ql")]
    lists = {f"feret_{kind}.names": "".join(f"{s}.tif\n" for s in stems if kind in s) for kind in ("fa", "fb")}
    write(tmp_path, {f"images/{s}.png": None for s in stems if "ql" not in s} | lists)
    write(
        tmp_path,
        {"coords.3368": "".join(f"{s} 12 20 40 21\n" for s in stems), "train.srt": f"{stems[0]}.sfi {stems[1]}.sfi\n"},
    )
    faces = coma.load_faces(tmp_path / "coords.3368", images=tmp_path / "images", train_list=tmp_path / "train.srt")
    assert [side.identities for side in (faces.train, faces.gallery, faces.probe)] == [
        ["00001"] * 2,
        *[["00001", "00002"]] * 2,
    ]
    write(tmp_path, {"feret_fb.names": "00009fb010_930831.tif\n"})
    with pytest.raises(coma.InputError, match=r"feret_fb\.names, line 1: 00009fb010_930831\.tif is not in"):
        coma.load_faces(tmp_path / "coords.3368")


def test_pairs(tmp_path):
    write(
        tmp_path,
        dict.fromkeys(["A/A_0001.png", "A/A_0002.png", "B/B_0001.png"])
        | {"pairs.txt": "1\t2\nA\t1\t2\nA\t2\tB\t1\nC\t1\t2\n"},
    )
    pairs = coma.load_pairs(tmp_path / "pairs.txt", coma.load_faces(tmp_path))
    assert pairs.same.tolist() == [True, False] and pairs.second.identities == ["A", "B"]
    assert "1 of the 3 pairs" in pairs.first.notes[0]


def test_folders_skip_stray_files_and_name_unreadable_photos(tmp_path):
    write(
        tmp_path,
        {
            "a/2.PNG": None,
            "a/10.JPEG": None,
            "b/1.webp": None,
            "b/Thumbs.db": "",
            ".DS_Store": "",
            "a/._2.PNG": "",
            "b/x.mov": "",
        },
    )
    faces = coma.load_faces(tmp_path)
    assert [path.name for path in faces.sources] == ["2.PNG", "10.JPEG", "1.webp"] and "x.mov" in faces.notes[0]
    assert sorted(coma.load_faces(ImageFolder(tmp_path)).sources) == sorted(faces.sources)
    write(tmp_path, {"b/phone.HEIC": "ftypheic"})
    (tmp_path / "a/10.JPEG").write_bytes((tmp_path / "a/10.JPEG").read_bytes()[:400])
    with pytest.raises(coma.InputError, match=r"(?s)10\.JPEG cannot be read.*phone\.HEIC cannot be read.*plug-in"):
        coma.load_faces(tmp_path).inspect()


def test_folders_named_after_splits(tmp_path):
    write(tmp_path, dict.fromkeys(["Gallery/a/1.png", "probe/a/1.png"]))
    faces = coma.load_faces(tmp_path)
    assert (faces.identities, faces.splits) == (["a", "a"], ["gallery", "probe"])


def saved(image, **options):
    return lambda path: image.save(path, **options)


def turned(orientation, undo):
    exif = Image.Exif()
    exif[274] = orientation
    return saved(Image.fromarray(GREY).transpose(undo), exif=exif, quality=98)


PLAIN = Image.fromarray(GREY)
IMAGES = {
    "exif3.jpg": turned(3, Image.Transpose.ROTATE_180),
    "exif6.jpg": turned(6, Image.Transpose.ROTATE_90),
    "exif8.JPG": turned(8, Image.Transpose.ROTATE_270),
    "exif2.png": turned(2, Image.Transpose.FLIP_LEFT_RIGHT),
    "16-bit.png": saved(Image.fromarray(GREY.astype(np.uint16) * 257)),
    "16-bit.tif": saved(Image.fromarray(GREY.astype(np.uint16) * 257)),
    "16-bit.pgm": saved(Image.fromarray(GREY.astype(np.uint16) * 257)),
    "float.tiff": saved(Image.fromarray(GREY / np.float32(255))),
    "palette.png": saved(PLAIN.convert("P")),
    "palette.gif": saved(PLAIN),
    "alpha.png": saved(PLAIN.convert("RGBA")),
    "grey-alpha.png": saved(PLAIN.convert("LA")),
    "cmyk.jpg": saved(PLAIN.convert("CMYK"), quality=98),
    "plain.pgm": saved(PLAIN),
    "plain.webp": saved(PLAIN, lossless=True),
    "plain.BMP": saved(PLAIN),
}


@pytest.mark.parametrize("name", IMAGES)
def test_images_as_they_come(name, tmp_path):
    IMAGES[name](tmp_path / name)
    image = read_pixels(tmp_path / name)
    assert np.abs((image if image.dtype == np.uint8 else image * 255).astype(float) - GREY).max() <= 2


def test_too_many_pixels_are_refused(tmp_path, monkeypatch):
    PLAIN.save(tmp_path / "large.png")
    monkeypatch.setattr(decode, "MAX_PIXELS", 1000)
    with pytest.raises(coma.InputError, match=r"large\.png.*limit"):
        read_pixels(tmp_path / "large.png")


def test_images_in_memory():
    rgb = np.stack([GREY] * 3, -1)
    forms = [GREY, rgb, rgb[..., ::-1], GREY / 255, torch.tensor(GREY), torch.tensor(rgb).permute(2, 0, 1) / 255, PLAIN]
    assert len(coma.Faces.from_images(forms).fingerprints().unique(dim=0)) == 1
    for bad, cause in (
        (GREY.astype(float), "must lie in 0..1"),
        (torch.tensor(rgb), r"\(C, H, W\)"),
        (GREY * np.nan, "nan"),
    ):
        with pytest.raises(coma.InputError, match=cause):
            coma.Faces.from_images([bad])


def test_one_eye_position_or_a_template_for_all(tmp_path):
    Image.new("L", (80, 90)).save(tmp_path / "a.png")
    assert coma.load_faces(tmp_path, eyes="1,2,30,4").eyes.flatten().tolist() == [1, 2, 30, 4]
    assert coma.load_faces(tmp_path, eyes="ban").eyes.flatten().tolist() == [20.5, 30.5, 60.5, 30.5]
    with pytest.raises(coma.InputError, match="shape of the 64x64 template"):
        coma.load_faces(tmp_path, eyes="shan")


@pytest.mark.parametrize("seed", range(5))
def test_a_made_split_keeps_groups_and_duplicates_on_one_side(seed):
    images = torch.rand(24, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    images[1], images[7] = images[0], images[2]
    groups = ["" if i < 12 else f"sitting {i % 3}" for i in range(24)]
    faces = coma.load_faces(coma.Faces.from_images(images, [i // 6 for i in range(24)], groups=groups), seed=seed)
    assert len(faces.train) + len(faces.probe) == 24 and f"seed {seed}" in faces.probe.notes[0]
    assert sorted(faces.gallery.identities) == ["0", "1", "2", "3"]
    assert (find_copies(faces.probe.fingerprints(), faces.train.fingerprints()) < 0).all()
    assert set(faces.train.groups) & set(faces.probe.groups) == {""}


def test_a_split_depends_on_the_seed_and_not_on_the_order(photos):
    faces = coma.load_faces(photos)
    assert (
        set(faces.probe.sources) == set(faces[::-1].probe.sources) != set(coma.load_faces(photos, seed=1).probe.sources)
    )
