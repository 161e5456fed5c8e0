"""Plain and slow versions of what the library computes, on OpenCV and NumPy."""

import math

import cv2
import numpy as np


def moved_eyes(eyes, offsets):
    left, right = (complex(*eye) for eye in eyes.tolist())
    moved = [
        eye + complex(*offset) * (right - left) / 28
        for eye, offset in zip((left, right), offsets.tolist(), strict=True)
    ]
    return np.array([[eye.real, eye.imag] for eye in moved])


def crop(image, eyes, template):
    """One anti-aliased warp of a 2-D image in 0..1."""
    (left, right), (to_left, to_right) = (
        [complex(*point) for point in points] for points in (eyes, template.marks[:2])
    )
    a = (right - left) / (to_right - to_left)
    b = left - a * to_left
    if abs(a) > 1:
        image = cv2.GaussianBlur(image, (7, 7), 0.5 * math.sqrt(abs(a) ** 2 - 1), borderType=cv2.BORDER_REPLICATE)
    matrix = np.array([[a.real, -a.imag, b.real], [a.imag, a.real, b.imag]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, (template.width, template.height), None, flags, cv2.BORDER_REPLICATE)


def described(faces, template, offsets):
    """(N, P) masked, centred crops of unit length, each warped from its source image."""
    rows = [
        crop(image[0].numpy() / np.float32(255), moved_eyes(eyes, offsets), template)[template.mask.numpy()]
        for image, eyes in zip(faces.images(), faces.eyes, strict=True)
    ]
    rows = np.array(rows, dtype=np.float64)
    rows -= rows.mean(1, keepdims=True)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def census(image):
    codes = np.zeros((image.shape[0] - 2, image.shape[1] - 2), int)
    for y, x in np.ndindex(codes.shape):
        block = [int(level) for level in image[y : y + 3, x : x + 3].flat]
        codes[y, x] = int("".join("1" if 9 * level > sum(block) else "0" for level in block), 2)
    return codes


def boost(codes, aligned, locations, rounds, rule, shrinkage=0.15, smoothing=0.05):
    """(L, 511) tables from (N, L) codes, one location a round."""
    weights = np.where(aligned, 0.5 / aligned.sum(), 0.5 / (~aligned).sum())
    tables, used = np.zeros((codes.shape[1], 511)), set()
    for _ in range(rounds):
        candidates = []
        for place in sorted(used) if len(used) == locations else range(codes.shape[1]):
            g = np.zeros((2, 511))
            for code, good, weight in zip(codes[:, place], aligned, weights, strict=True):
                g[0 if good else 1, code] += weight
            candidates.append((g.min(0).sum() if rule == "discrete" else np.sqrt(g[0] * g[1]).sum(), place, g))
        error, place, (g0, g1) = min(candidates, key=lambda candidate: candidate[:2])
        used.add(place)
        if rule == "discrete":
            alpha, vote = 0.5 * math.log((1 - error) / error), np.where(g0 > g1, 0, 1)
            tables[place] += alpha * vote
            weights = weights * np.exp(np.where(vote[codes[:, place]] == ~aligned, -alpha, alpha))
        else:
            step = shrinkage * 0.5 * np.log((g1 + smoothing / 511) / (g0 + smoothing / 511))
            tables[place] += step
            weights = weights * np.exp(np.where(aligned, 1, -1) * step[codes[:, place]])
        weights /= weights.sum()
    return tables
