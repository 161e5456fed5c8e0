"""What a file holds, by its first bytes."""

import re
from pathlib import Path

_BUILT_IN = "jpg jpeg jpe jfif mpo png bmp gif tif tiff webp avif jp2 j2k pgm ppm pbm pnm ras pcx sgi tga"
_BY_PLUGIN = "heic heif jxl cr2 cr3 nef arw dng raf orf rw2 pef srw sr2"
NEED_PLUGINS = frozenset(f".{suffix}" for suffix in _BY_PLUGIN.split())
IMAGE_SUFFIXES = NEED_PLUGINS | {f".{suffix}" for suffix in _BUILT_IN.split()}
_VIDEOS = "mp4 m4v mov mkv webm avi wmv flv mpg mpeg mts mxf"
VIDEO_SUFFIXES = frozenset(f".{suffix}" for suffix in _VIDEOS.split())

_HEAD_BYTES = 512  # one block of a tar file, whose mark lies furthest in
_HEIF = rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)"
_IMAGE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|II\*\0|MM\0\*|BM....\0\0\0\0|RIFF....WEBP|....jP  |....ftypavi[fs]"
    rb"|\x59\xa6\x6a\x95|P[1-6]\s+(#|\d+\s+\d+\s)|" + _HEIF,
    re.DOTALL,
)

_VIDEO = (
    rb"....(ftyp(?!avi[fs])|moov|mdat|wide|free)|RIFF....AVI |\x1a\x45\xdf\xa3|FLV\x01|\0\0\x01[\xb3\xba]|0&\xb2\x75"
    rb"|OggS|YUV4MPEG2|G[\0\x40].{186}G.{187}G|....G\x40.{190}G.{191}G|\0\0\0\x01[\x09\x40\x67]"
)
_UNPACK = "Unpack it, and give the folder"
_EXPORT = 'Save it as "CSV UTF-8"'
_CONVERT = (
    "Convert it to a CSV with one row per face and the columns path, identity, box_x, box_y, box_w and box_h, "
    "or give such a DataFrame; docs/faces.md has the lines for COCO and imglab"
)
# The first match counts, so a spreadsheet comes before the zip file that it also is.
_KINDS = [
    (re.compile(start, re.DOTALL), cause)
    for start, cause in (
        (_HEIF, "a HEIC photo, which Pillow reads only with a plug-in. Save it as JPEG"),
        (_VIDEO, "a video. Run coma align on it, and give the list that it writes"),
        (rb"PK\x03\x04.{26}(xl/|mimetype.*spreadsheet)|\xd0\xcf\x11\xe0", f"an office document. {_EXPORT}"),
        (rb"PK\x03\x04.{26}(\[Content_Types|_rels/|docProps/)", f"an office document. {_EXPORT}"),
        (rb"\x93NUMPY|PK\x03\x04.{26}[\w.]+\.npy", "a NumPy file. In Python, give its images to Faces.from_images"),
        (rb"MATLAB \d\.\d MAT", "a MATLAB file. In Python, give its images to Faces.from_images"),
        (rb"\x89HDF", "an HDF5 file. In Python, give its images to Faces.from_images"),
        (rb"\x80[\x02-\x05]|PK\x03\x04.{26}[\w.-]+/data\.pkl", "a pickle, which could run code, and is never opened"),
        (rb"PAR1[\x00-\x1f]", "a Parquet table. In Python, give it as a DataFrame"),
        (rb"PK\x03\x04|\x1f\x8b|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]", f"an archive. {_UNPACK}"),
        (rb'....\0\0\0\0\{"', "a saved model or gallery"),
        (rb"%PDF-", "a PDF. Save its pictures as images"),
        (rb"version https://git-lfs", "a Git LFS pointer. Fetch the file with: git lfs pull"),
        (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html)", "a web page"),
        (rb"(\xef\xbb\xbf)?\s*<(\?xml|!--|\w+[^<>]*>\s*<)", f"XML, whose layout differs by tool. {_CONVERT}"),
        (rb'(\xef\xbb\xbf)?\s*(\{\s*["}]|\[\s*[\[{"\]])', f"JSON, whose layout differs by tool. {_CONVERT}"),
    )
]


def head(path: Path) -> bytes:
    """The first bytes of a regular file. Those of a pipe are left for its reader, which also reports any error."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError:
        return b""


def starts_as_image(start: bytes) -> bool:
    """Whether these are the first bytes of a common image format."""
    return bool(_IMAGE.match(start))


def starts_as_video(start: bytes) -> bool:
    """Whether these are the first bytes of a common video format."""
    return bool(re.match(_VIDEO, start, re.DOTALL)) and not starts_as_image(start)


def named_as_image(name: str) -> bool:
    """Whether a file name ends in an image's suffix."""
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def is_image(path: Path) -> bool:
    """By the suffix, or else by the first bytes, as for Yale's subject01.happy."""
    return named_as_image(path.name) or starts_as_image(head(path))


def image_stem(name: str) -> str:
    """A file name without its image suffix. Any other ending is part of the name."""
    return name[: name.rfind(".")] if named_as_image(name) else name


def other_kind(start: bytes) -> str:
    """What a file is that is neither an image nor a list, and what to do with it. Empty if that is not known."""
    return next((cause for pattern, cause in _KINDS if pattern.match(start)), "")
