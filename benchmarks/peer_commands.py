"""What a user of OpenCV and dlib would run in place of a command: `peer_commands.py COMMAND MANIFEST [FILES]`."""

import sys

import cv2
import numpy as np
import peers
import video_peer


def align(manifest):
    images, eyes, _ = peers.read_split(manifest)
    width = 2 * np.abs(eyes[:, 1] - eyes[:, 0])
    corner = eyes.mean(1) - width * (0.5 + 0.375j)
    return peers.dlib_eyes(images, np.stack([corner.real, corner.imag, width, 1.125 * width], 1))


def detect(manifest, model):
    detector = cv2.FaceDetectorYN.create(model, "", (320, 320), 0.6)
    images = peers.read_split(manifest, channels=cv2.IMREAD_COLOR)[0]
    return [len(peers.yunet_faces(detector, image)) for image in images]


def name_by_sface(manifest, entries, *models):
    peer = video_peer.Peer(*models)
    enrolled = np.load(entries)
    cosines = []
    for image in peers.read_split(manifest, channels=cv2.IMREAD_COLOR)[0]:
        if faces := peer.faces(image):
            cosines.append((enrolled @ peer.feature(image, max(faces, key=lambda face: face[2]))).max())
    return cosines


def identify(manifest):
    model = cv2.face.FisherFaceRecognizer_create()
    model.read("fisherface.yml")
    return peers.opencv_names(model, *peers.read_split(manifest)[:2])


def sweep(manifest):
    return peers.opencv_sweep(manifest, **np.load("sweep.npz")).mean(1)


if __name__ == "__main__":
    commands = {command.__name__: command for command in (align, detect, identify, name_by_sface, sweep)}
    np.savetxt("peer.csv", np.ravel(commands[sys.argv[1]](*sys.argv[2:])))
