"""The peers of the detector and of a network's sweep: YuNet, dlib's models, and a plain ONNX Runtime loop."""

from functools import cache

import cv2
import numpy as np
import onnxruntime
from peers import THREADS, dlib_file

import coma_torch as coma
from coma_torch.models.hub import named_file


@cache
def _dlib_network():
    import dlib

    return dlib.face_recognition_model_v1(dlib_file("dlib_face_recognition_resnet_model_v1.dat"))


def dlib_embeddings(crops):
    """(B, 128) from (B, 3, 150, 150) RGB crops in 0..255."""
    chips = crops.clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
    return np.array(_dlib_network().compute_face_descriptor(list(chips)), np.float32)


@cache
def _dlib_detector():
    import dlib

    return dlib.get_frontal_face_detector()


def dlib_boxes(image):
    """(M, 4) from dlib's HOG detector on the doubled image."""
    return np.reshape([(r.left(), r.top(), r.width(), r.height()) for r in _dlib_detector()(image, 1)], (-1, 4))


@cache
def yunet(size):
    """OpenCV's detector for frames of this width and height."""
    return cv2.FaceDetectorYN.create(str(named_file("yunet")), "", size, 0.6)


def yunet_boxes(image, zoom=1):
    """(M, 4) the most confident first, from an RGB or a grey array that is enlarged so many times."""
    image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR if image.ndim == 2 else cv2.COLOR_RGB2BGR)
    image = cv2.resize(image, None, fx=zoom, fy=zoom)
    _, rows = yunet(image.shape[1::-1]).detect(image)
    return np.empty((0, 4)) if rows is None else rows[:, :4] / zoom


def with_any_batch(model):
    """An ONNX model whose batch is no longer fixed."""
    del model.graph.value_info[:]
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


def onnx_sweep(file, white, gallery, probe, moved_marks):
    """Mean rank-1 over (N, S, 5, 2) marks of the probes: OpenCV's crops, and ONNX Runtime in batches of 8."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(file, options)
    template = np.array(coma.TEMPLATES["arcface"].marks) @ (1, 1j)

    def crop(image, marks):
        points = marks @ (1, 1j)
        centred = points - points.mean()
        factor = np.vdot(centred, template - template.mean()) / np.vdot(centred, centred)
        shift = template.mean() - factor * points.mean()
        matrix = np.array([[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]])
        return cv2.warpAffine(image, matrix, (112, 112), borderMode=cv2.BORDER_REPLICATE)

    def embed(crops):
        blob = cv2.dnn.blobFromImages(crops, white / 255, swapRB=True)
        name = session.get_inputs()[0].name
        features = np.concatenate([session.run(None, {name: blob[i : i + 8]})[0] for i in range(0, len(blob), 8)])
        return features / np.linalg.norm(features, axis=1, keepdims=True)

    entries = embed(
        [crop(cv2.imread(str(path)), m) for path, m in zip(gallery.sources, gallery.marks.numpy(), strict=True)]
    )
    hits = []
    for path, own, settings in zip(probe.sources, probe.labels(gallery.people).tolist(), moved_marks, strict=True):
        image = cv2.imread(str(path))
        hits.append((embed([crop(image, marks) for marks in settings]) @ entries.T).argmax(1) == own)
    return np.mean(hits)
