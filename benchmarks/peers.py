"""The peers, each given its best shot: all cores, folded matrices, and no work that we do not do too.

Nothing here imports torch, so that a peer's cold start is its own.
"""

import csv
import itertools
import multiprocessing
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np

EYES = ((17.5, 20), (45.5, 20))
INSIDE = np.flatnonzero(np.hypot(*(np.mgrid[:64, :64] - 31.5)) <= 32)
THREADS = os.cpu_count()
_CHIPS_PER_TASK = 16


def in_threads(function, items):
    """Map over items on all cores, with one BLAS and OpenCV thread each."""
    from threadpoolctl import threadpool_limits

    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1), ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(function, items))
    finally:
        cv2.setNumThreads(THREADS)


def read_split(manifest, split=None, channels=cv2.IMREAD_GRAYSCALE):
    """Grey images, complex eyes and names of one split, or of all rows."""
    with open(manifest, newline="") as file:
        rows = [row for row in csv.DictReader(file) if split in (None, row["split"])]
    images = in_threads(lambda row: cv2.imread(str(Path(manifest).parent / row["path"]), channels), rows)
    eyes = np.array(
        [[complex(*(float(r[f"{e}_eye_{axis}"] or "nan") for axis in "xy")) for e in ("left", "right")] for r in rows]
    )
    return images, eyes, [row["identity"] for row in rows]


def crop_matrices(eyes, offsets, marks=EYES):
    """(S, 2, 3) matrices from crop to image, for one face's complex eyes."""
    moved = eyes + (offsets[..., 0] + 1j * offsets[..., 1]) * (eyes[1] - eyes[0]) / 28
    left, right = (complex(*mark) for mark in marks[:2])
    a = (moved[:, 1] - moved[:, 0]) / (right - left)
    b = moved[:, 0] - a * left
    return np.stack([a.real, -a.imag, b.real, a.imag, a.real, b.imag], 1).reshape(-1, 2, 3)


def warp_loop(image, eyes, offsets):
    """(S, 64, 64) uint8 crops."""
    crops = np.empty((len(offsets), 64, 64), np.uint8)
    for matrix, crop in zip(crop_matrices(eyes, offsets), crops, strict=True):
        cv2.warpAffine(image, matrix, (64, 64), crop, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE)
    return crops


def described(images, eyes, offsets):
    """(N S, P) masked, centred crops of unit length."""
    crops = np.concatenate([warp_loop(*face, offsets) for face in zip(images, eyes, strict=True)])
    rows = crops.reshape(len(crops), -1).take(INSIDE, 1).astype(np.float32)
    rows -= rows.mean(1, keepdims=True)
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows


def _batches(count, settings):
    length = max(1, 1000 // settings)
    return [slice(start, start + length) for start in range(0, count, length)]


def opencv_sweep(manifest, directions, bias, offsets):
    """(S, N) hits: a cv2.warpAffine loop, with PCA and LDA folded into one NumPy product."""
    (enrolled, enrolled_eyes, names), (images, eyes, truth) = (read_split(manifest, s) for s in ("gallery", "probe"))
    zero = np.zeros((1, 2, 2))
    gallery = described(enrolled, enrolled_eyes, zero) @ directions.T + bias
    gallery /= np.linalg.norm(gallery, axis=1, keepdims=True)
    position = {name: i for i, name in enumerate(names)}

    def best(batch):
        return ((described(images[batch], eyes[batch], offsets) @ directions.T + bias) @ gallery.T).argmax(1)

    found = np.concatenate(in_threads(best, _batches(len(images), len(offsets)))).reshape(len(images), -1)
    return np.array([position[name] for name in truth]) == found.T


def opencv_fit(manifest, components):
    """E-Fisherface from a cv2.warpAffine loop and scikit-learn's PCA and LDA, with their fastest solvers."""
    from sklearn.decomposition import PCA
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    images, eyes, names = read_split(manifest, "train")
    offsets = np.array(list(itertools.product((-1.0, 0.0, 1.0), repeat=4))).reshape(81, 2, 2)
    pca = PCA(components, svd_solver="randomized", iterated_power=2, random_state=0).fit(
        described(images, eyes, offsets[40:41])
    )
    directions, bias = np.ascontiguousarray(pca.components_), -pca.components_ @ pca.mean_
    parts = in_threads(
        lambda b: described(images[b], eyes[b], offsets) @ directions.T + bias, _batches(len(images), 81)
    )
    labels = np.unique(names, return_inverse=True)[1].repeat(81)
    lda = LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.05).fit(np.concatenate(parts), labels)
    turn = lda.scalings_[:, : labels.max()].T.astype(np.float32)
    return turn @ directions, turn @ bias


def cv2_face(manifest):
    """OpenCV's Fisherface with the gallery enrolled, and the probes' crops."""
    crops, labels = {}, {}
    for split in ("train", "gallery", "probe"):
        images, eyes, labels[split] = read_split(manifest, split)
        crops[split] = [warp_loop(*face, np.zeros((1, 2, 2)))[0] for face in zip(images, eyes, strict=True)]
    model = cv2.face.FisherFaceRecognizer_create()
    model.train(crops["train"], np.unique(labels["train"], return_inverse=True)[1].astype(np.int32))
    # It can only name its training faces, so the gallery's projections are put in their place.
    mean, vectors = model.getMean(), model.getEigenVectors()
    store = cv2.FileStorage(".yml", cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    store.write("num_components", vectors.shape[1])
    for name, matrix in (("mean", mean), ("eigenvalues", model.getEigenValues()), ("eigenvectors", vectors)):
        store.write(name, matrix)
    store.startWriteStruct("projections", cv2.FileNode_SEQ)
    for crop in crops["gallery"]:
        store.write("", (crop.reshape(1, -1) - mean) @ vectors)
    store.endWriteStruct()
    store.write("labels", np.arange(len(crops["gallery"]), dtype=np.int32))
    with tempfile.TemporaryDirectory() as folder:
        body = store.releaseAndGetString().split("---\n", 1)[1]
        indented = "".join(f"   {line}\n" for line in body.splitlines())
        (path := Path(folder) / "model.yml").write_text(f"%YAML:1.0\n---\nopencv_fisherfaces:\n{indented}")
        model = cv2.face.FisherFaceRecognizer_create()
        model.read(str(path))
    return model, crops["probe"]


def dlib_file(name):
    """A model that the face_recognition_models package ships. Importing that package fails, so it is found by path."""
    return str(Path(find_spec("face_recognition_models").origin).parent / "models" / name)


@cache
def _predictor():
    import dlib

    return dlib.shape_predictor(dlib_file("shape_predictor_5_face_landmarks.dat")), dlib.rectangle(32, 36, 128, 132)


def _chips(images, boxes):
    """A 160 px chip of each grey array, and its matrix into that array."""
    for image, (x, y, w, h) in zip(images, np.asarray(boxes).tolist(), strict=True):
        scale = w / 80
        matrix = np.array([[scale, 0, x + w / 4 - 60 * scale], [0, scale, y + h / 3 - 64 * scale]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        yield cv2.warpAffine(image, matrix, (160, 160), None, flags, cv2.BORDER_REPLICATE), matrix


def _eyes_in_image(chip_and_matrix):
    predict, rectangle = _predictor()
    chip, ((scale, _, left), (_, _, top)) = chip_and_matrix
    a, b, c, d, _ = predict(chip, rectangle).parts()
    return [[(p.x + q.x) / 2 * scale + left, (p.y + q.y) / 2 * scale + top] for p, q in ((c, d), (a, b))]


def dlib_loop(images, boxes):
    """(N, 2, 2) from dlib's 5-point predictor, on one core."""
    return np.array(list(map(_eyes_in_image, _chips(images, boxes))), np.float32).reshape(-1, 2, 2)


@cache
def _dlib_processes():
    _predictor()  # once, for all of them
    return multiprocessing.get_context("fork").Pool(THREADS)


def dlib_eyes(images, boxes):
    """The same on all cores. dlib keeps the interpreter's lock, so that takes processes."""
    if len(images) < 4 * _CHIPS_PER_TASK:
        return dlib_loop(images, boxes)
    return np.array(list(_dlib_processes().imap(_eyes_in_image, _chips(images, boxes), _CHIPS_PER_TASK)), np.float32)


@cache
def haar_faces():
    """OpenCV's frontal face cascade."""
    return cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_default.xml")


def yunet_faces(detector, image):
    """YuNet's rows for a BGR array. As we do, it shrinks a photo of over 2.1 megapixels to that first."""
    scale = min(1, (1920 * 1080 / image[..., 0].size) ** 0.5)
    if scale < 1:
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    detector.setInputSize(image.shape[1::-1])
    _, rows = detector.detect(image)
    return [] if rows is None else rows


def opencv_names(model, images, eyes):
    """cv2.face's label for each grey array with its complex eyes."""
    return [model.predict(warp_loop(*face, np.zeros((1, 2, 2)))[0])[0] for face in zip(images, eyes, strict=True)]


def grey_arrays(images):
    """(C, H, W) uint8 tensors as OpenCV wants them."""
    return [
        i[0].numpy().copy() if len(i) == 1 else cv2.cvtColor(i.permute(1, 2, 0).numpy().copy(), cv2.COLOR_RGB2GRAY)
        for i in images
    ]
