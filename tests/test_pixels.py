"""Images of odd depths, names and metadata, and the forms that they take in memory."""

import io
import struct
import subprocess
import sys
import warnings
import zipfile
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageSequence

import coma_torch as coma
from coma_torch.data.pixels.arrays import as_images, read_pixels
from coma_torch.data.pixels.plain_jpeg import decode_plain_jpeg

RGB = np.random.default_rng(0).integers(5, 250, (24, 32, 3), dtype=np.uint8)
GREY = RGB[..., 0].copy()
PHOTO = Image.fromarray(RGB)
CHANNELS_FIRST = torch.tensor(RGB).permute(2, 0, 1)


def levels(pixels):
    pixels = np.asarray(pixels)
    return pixels.astype(float) * (1 if pixels.dtype == np.uint8 else 255)


def encoded(image, kind, **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def deep_colour_png(pixels):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + zlib.compress(rows)) + chunk(b"IEND")


@pytest.mark.parametrize("gain", [1, 4, 16, 64, 256, 257])
def test_fewer_bits_in_a_16_bit_container(gain, tmp_path):
    deep = RGB.astype(np.uint16) * gain
    for name in ("grey.png", "grey.tif", "grey.pgm"):
        Image.fromarray(deep[..., 0]).save(tmp_path / name)
        assert np.abs(levels(read_pixels(tmp_path / name)) - GREY).max() < 1.01
    (tmp_path / "colour.png").write_bytes(deep_colour_png(deep))
    for image in (tmp_path / "colour.png", deep, deep.astype(">u2"), deep.astype(np.int32)):
        assert np.abs(levels(as_images(image)[0]) - CHANNELS_FIRST.numpy()).max() < 1.01


def test_a_dark_photo_widened_to_16_bits_stays_as_it_was():
    dark = GREY // 20
    assert np.abs(levels(as_images(dark.astype(np.uint16) * 257)[0]) - dark).max() < 0.01


def test_a_stuck_pixel_or_an_overshoot_does_not_blacken_the_rest():
    large = np.tile(GREY, (5, 5))
    stuck = large.astype(np.uint16) * 16
    stuck[0, 0] = 65535
    overshot = large / np.float32(255)
    overshot[0, 0] = 1.05
    for pixels in (stuck, overshot):
        assert np.abs(levels(as_images(Image.fromarray(pixels))[0])[0, 1:] - large[1:]).max() < 1.01


def exif_block(orientation):
    """With the resolution as text, where a fraction belongs."""
    entries = struct.pack("<HHII", 274, 3, 1, orientation) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    return b"Exif\0\0II*\0\x08\0\0\0\x02\0" + entries + bytes(4)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_an_odd_exif_tag_leaves_the_photo_upright(kind, tmp_path):
    (tmp_path / "plain").write_bytes(encoded(PHOTO, kind))
    (tmp_path / "odd").write_bytes(encoded(PHOTO, kind, exif=exif_block(6)))
    upright = np.rot90(read_pixels(tmp_path / "plain"), -1, (1, 2))
    assert np.array_equal(read_pixels(tmp_path / "odd"), upright)
    with Image.open(tmp_path / "odd") as image:
        assert np.array_equal(as_images(image)[0], upright)


def test_a_tiff_is_turned_once(tmp_path):
    PHOTO.save(tmp_path / "a.tif", tiffinfo={274: 6})
    assert np.array_equal(read_pixels(tmp_path / "a.tif"), np.rot90(CHANNELS_FIRST.numpy(), -1, (1, 2)))


@pytest.mark.filterwarnings("error")
@given(st.integers(6, 40), st.binary(min_size=1, max_size=4))
def test_damaged_exif_never_costs_the_photo(tmp_path_factory, at, junk):
    path = tmp_path_factory.getbasetemp() / "exif.jpg"
    PHOTO.save(path, exif=exif_block(1)[:at] + junk + exif_block(1)[at + len(junk) :])
    assert read_pixels(path).size == RGB.size


@pytest.mark.filterwarnings("error")
@given(st.sampled_from(["JPEG", "PNG", "GIF", "TIFF", "BMP", "PPM"]), st.integers(0, 200), st.binary(max_size=2))
def test_a_damaged_image_is_read_or_named(tmp_path_factory, kind, at, junk):
    path = tmp_path_factory.getbasetemp() / "damaged.png"
    path.write_bytes(encoded(PHOTO, kind)[:at] + junk + encoded(PHOTO, kind)[at + 1 :])
    try:
        assert len(read_pixels(path)) in (1, 3)
    except coma.InputError as error:
        assert "damaged.png cannot be read" in str(error)


def test_images_are_known_by_their_content(tmp_path):
    names = ["subject01.happy", "subject01.sad", "subject02"]
    for name in [*names, "subject02.bak"]:
        (tmp_path / name).write_bytes(encoded(Image.fromarray(GREY), "GIF"))
    (tmp_path / "subject01.sad.eye").write_text("20 10 8 10")
    (tmp_path / "faces.csv").write_text("\n".join(["path", *names]))
    paths = [tmp_path / name for name in names]
    assert coma.load_faces(tmp_path).marked.tolist() == [False, True, False]
    assert coma.load_faces(tmp_path).sources == coma.load_faces(tmp_path / "faces.csv").sources == paths
    assert np.array_equal(coma.load_faces(paths[0]).images()[0][0], GREY)


@pytest.mark.parametrize(("name", "cause"), [("a.tif", "2 pages"), ("a.gif", "2 frames"), ("a.png", "2 frames")])
def test_later_pages_are_not_dropped(name, cause, tmp_path):
    PHOTO.save(tmp_path / name, save_all=True, append_images=[PHOTO.rotate(180)])
    with pytest.raises(coma.InputError, match=f"{name} cannot be read: it holds {cause}"):
        coma.load_faces(tmp_path).inspect()
    with Image.open(tmp_path / name) as image:
        first, second = coma.load_faces(ImageSequence.Iterator(image)).images()
    assert not torch.equal(first, second)


@pytest.mark.parametrize(("kind", "options"), [("MPO", {}), ("TIFF", {"tiffinfo": {254: 1}})])
def test_a_preview_is_no_second_page(kind, options, tmp_path):
    preview = PHOTO.resize((8, 6))
    preview.encoderinfo = options
    PHOTO.save(tmp_path / "phone.jpg", kind, save_all=True, append_images=[preview])
    assert read_pixels(tmp_path / "phone.jpg").shape == (3, 24, 32)


def zipped(member):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(member, "x")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\0\0\0\x18ftypmp42\xff", "a video"),
        (zipped("[Content_Types].xml"), "an office document"),
        (zipped("ann/1.jpg"), "an archive"),
        (b"\x93NUMPY\x01\0", "a NumPy file"),
        (b"\x01\0\xff\xfe", "a binary file"),
    ],
)
def test_other_files_are_named_for_what_they_are(content, cause, tmp_path):
    (tmp_path / "faces").write_bytes(content)
    with pytest.raises(coma.InputError, match=f"faces is {cause}"):
        coma.load_faces(tmp_path / "faces")


def test_one_image_is_one_image():
    opaque = torch.cat([CHANNELS_FIRST, torch.full((1, 24, 32), 255, dtype=torch.uint8)])
    for image in (RGB, CHANNELS_FIRST, CHANNELS_FIRST[None], RGB[None], PHOTO, opaque, [PHOTO], iter([RGB])):
        (found,) = coma.load_faces(image).images()
        assert torch.equal(found, CHANNELS_FIRST)
    for image in (GREY, GREY[..., None], torch.tensor(GREY), torch.tensor(GREY)[None]):
        assert [found.shape for found in as_images(image)] == [(1, 24, 32)]


@pytest.mark.parametrize("count", [2, 4, 5])
def test_a_stack_is_several_images(count):
    greys = np.stack([GREY] * count)
    for stack in (greys, torch.tensor(greys), np.stack([RGB] * count)):
        assert [image.shape[1:] for image in as_images(stack)] == [(24, 32)] * count


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (CHANNELS_FIRST.numpy(), "three grey images, or one with its channels first"),
        (torch.tensor(RGB), r"Tensors are \(C, H, W\)"),
        (None, "is a NoneType"),
        (b"bytes", "is a bytes"),
        (GREY > 9, "has the type bool"),
        ("nowhere.png", "nowhere.png cannot be read"),
    ],
)
def test_what_is_no_image_is_refused_with_the_cause(images, cause):
    with pytest.raises(coma.InputError, match=cause):
        as_images(images)


@pytest.mark.parametrize("alpha", [GREY, GREY * 0])
def test_alpha_in_memory_acts_as_in_a_file(alpha, tmp_path):
    rgba = np.dstack([RGB, alpha])
    Image.fromarray(rgba).save(tmp_path / "a.png")
    for image in (rgba, rgba / 255):
        assert np.abs(levels(as_images(image)[0]) - read_pixels(tmp_path / "a.png")).max() <= 1


def test_every_door_takes_one_frame_or_its_path(photos, device):
    path = next(photos.glob("*/1.png"))
    gallery = coma.Gallery().to(device)
    gallery.add(sorted(photos.glob("*/1.png"))[:4], names=list("abcd"))
    detector = coma.load_detector(device=device)
    frame = np.array(Image.open(path).convert("RGB"))
    expected = detector.detect([frame]).eyes
    assert len(expected) == 1
    for image in (frame, torch.tensor(frame).permute(2, 0, 1), Image.fromarray(frame), path, [str(path)]):
        torch.testing.assert_close(detector.detect(image).eyes, expected, atol=0.1, rtol=0)
        assert gallery.identify(image).faces.marked.tolist() == [True]


def test_float_tensors_keep_their_graph_only_on_request():
    batch = torch.rand(2, 3, 8, 8, requires_grad=True)
    for images in (batch, batch[0], list(batch), torch.cat([batch[0], batch[1, :1]])[None]):
        assert not as_images(images)[0].requires_grad
        assert as_images(images, differentiable=True)[0].requires_grad


def test_an_unreadable_image_in_a_relative_folder_is_named_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/broken.jpg").write_bytes(b"")
    with pytest.raises(coma.InputError, match="it is empty") as error:
        coma.load_faces("photos").inspect()
    assert str(error.value).count("broken.jpg") == 1


@pytest.mark.filterwarnings("error")
def test_pillow_is_quiet_only_while_we_decode(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", GREY.size - 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    for i in range(40):
        PHOTO.save(tmp_path / f"{i}.jpg", exif=exif_block(1)[:20])
    filters = list(warnings.filters)
    faces = coma.load_faces(tmp_path)
    assert sum(len(images) for _, images in faces.stream([slice(0, 20), slice(20, 40)])) == 40
    assert len(as_images(tmp_path / "0.jpg")) == 1
    assert warnings.filters == filters
    with pytest.warns(Warning) as caught:
        Image.open(io.BytesIO((tmp_path / "0.jpg").read_bytes())).getexif()
    assert {warning.category for warning in caught} == {UserWarning, Image.DecompressionBombWarning}


def test_importing_the_package_silences_nothing_of_pillow():
    code = "from coma_torch import *; import warnings; print(degradations.__name__, warnings.filters)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.startswith("coma_torch.data.degradations")
    assert "PIL" not in printed


@given(st.sampled_from(["L", "RGB"]), st.integers(1, 40), st.integers(1, 40), st.integers(0, 2), st.booleans())
def test_a_plain_jpeg_has_pillows_pixels(mode, width, height, subsampling, progressive):
    noise = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(noise).convert(mode).save(file, "JPEG", subsampling=subsampling, progressive=progressive)
    expected = np.atleast_3d(np.array(Image.open(file))).transpose(2, 0, 1)
    assert np.array_equal(decode_plain_jpeg(file.getvalue()), expected)
    assert decode_plain_jpeg(file.getvalue()[:-12]) is None
