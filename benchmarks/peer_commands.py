"""What a user of OpenCV and dlib would run in place of a command: `peer_commands.py COMMAND MANIFEST`."""

import sys

import cv2
import numpy as np
import peers


def align(manifest):
    images, eyes, _ = peers.read_split(manifest)
    width = 2 * np.abs(eyes[:, 1] - eyes[:, 0])
    corner = eyes.mean(1) - width * (0.5 + 0.375j)
    return peers.dlib_eyes(images, np.stack([corner.real, corner.imag, width, 1.125 * width], 1))


def detect(manifest):
    found = [
        (image, max(boxes, key=lambda box: box[2]))
        for image in peers.read_split(manifest)[0]
        if len(boxes := peers.haar_boxes(image))
    ]
    return peers.dlib_eyes([image for image, _ in found], [box for _, box in found])


def identify(manifest):
    model = cv2.face.FisherFaceRecognizer_create()
    model.read("fisherface.yml")
    return peers.opencv_names(model, *peers.read_split(manifest)[:2])


def sweep(manifest):
    return peers.opencv_sweep(manifest, **np.load("sweep.npz")).mean(1)


if __name__ == "__main__":
    commands = {command.__name__: command for command in (align, detect, identify, sweep)}
    np.savetxt("peer.csv", np.ravel(commands[sys.argv[1]](sys.argv[2])))
