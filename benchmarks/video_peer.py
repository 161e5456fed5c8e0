"""OpenCV's YuNet and SFace on every frame, tracks by the nearest box, and a majority vote. It imports no torch.

As a program it takes a video, an .npy file of enrolled features, and the two models' files.
"""

import sys
from collections import Counter

import cv2
import numpy as np

SAME_PERSON = 0.363  # OpenCV's cosine threshold for SFace


class Peer:
    def __init__(self, yunet, sface):
        self.detector = cv2.FaceDetectorYN.create(str(yunet), "", (320, 320), 0.6)
        self.recognizer = cv2.FaceRecognizerSF.create(str(sface), "")
        self.entries = np.empty((0, 128), np.float32)
        self.names = []
        self.tracks = []  # each one's last box and its votes

    def faces(self, frame):
        self.detector.setInputSize(frame.shape[1::-1])
        _, rows = self.detector.detect(np.ascontiguousarray(frame))
        return [] if rows is None else list(rows)

    def feature(self, frame, face):
        feature = self.recognizer.feature(self.recognizer.alignCrop(np.ascontiguousarray(frame), face))[0]
        return feature / np.linalg.norm(feature)

    def enrol(self, frame, face, name):
        self.entries = np.vstack([self.entries, self.feature(frame, face)])
        self.names.append(name)

    def enrol_files(self, paths, names):
        for path, name in zip(paths, names, strict=True):
            photo = cv2.imread(str(path))
            if faces := self.faces(photo):
                self.enrol(photo, max(faces, key=lambda face: face[2]), name)

    def enrol_frame(self, frame, names_from_left):
        for face, name in zip(sorted(self.faces(frame), key=lambda face: face[0]), names_from_left, strict=True):
            self.enrol(frame, face, name)

    def update(self, frame):
        """The name of each face in a BGR frame: what most of its track's frames have said, which may be ""."""
        tracks = []
        for face in self.faces(frame):
            near = [votes for box, votes in self.tracks if np.abs(box[:2] - face[:2]).max() < face[2]]
            votes = near[0] if near else Counter()
            cosines = self.entries @ self.feature(frame, face)
            votes[self.names[cosines.argmax()] if cosines.max() >= SAME_PERSON else ""] += 1
            tracks.append((face, votes))
        self.tracks = tracks
        return [votes.most_common(1)[0][0] for _, votes in tracks]


if __name__ == "__main__":
    video, entries, *models = sys.argv[1:]
    peer = Peer(*models)
    peer.entries = np.load(entries)
    peer.names = list(map(str, range(len(peer.entries))))
    capture = cv2.VideoCapture(video)
    while (frame := capture.read()[1]) is not None:
        print(peer.update(frame))
