"""Writes a task unlike BCCD: twelve similar letters, small and many, on cluttered grounds."""

import argparse
from pathlib import Path

import cv2
import numpy as np

from adamixer.data.shapes import Scene, write_scenes

LETTERS = "BCDEFGHKOPQR"
FONTS = [cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_DUPLEX, cv2.FONT_HERSHEY_COMPLEX]
SPLITS = {"train": 300, "valid": 60, "test": 100}


def glyph(rng: np.random.Generator, letter: str) -> np.ndarray:
    """Opacity from 0 to 1, cut to the letter, which is 14 to 36 pixels high."""
    canvas = np.zeros((128, 128), np.uint8)
    cv2.putText(canvas, letter, (34, 94), rng.choice(FONTS), 3, 255, int(rng.integers(5, 10)))
    turn = cv2.getRotationMatrix2D((64, 64), rng.uniform(-20, 20), 1)
    canvas = cv2.warpAffine(canvas, turn, canvas.shape)
    x, y, w, h = cv2.boundingRect(canvas)
    height = rng.integers(14, 37)
    size = round(height * w / h * rng.uniform(0.8, 1.25)), height
    return cv2.resize(canvas[y : y + h, x : x + w], size, interpolation=cv2.INTER_AREA) / 255


def scene(rng: np.random.Generator) -> Scene:
    width, height = rng.integers(240, 385, 2).tolist()
    image = cv2.resize(rng.integers(0, 150, (8, 8, 3), dtype=np.uint8), (width, height))
    for _ in range(12):
        ends = rng.integers(0, (width, height), (2, 2)).tolist()
        cv2.line(image, *ends, rng.integers(0, 256, 3).tolist(), int(rng.integers(1, 3)))
    taken, objects = np.zeros((height, width), bool), []
    for _ in range(rng.integers(4, 41)):
        kind = int(rng.integers(len(LETTERS)))
        ink = glyph(rng, LETTERS[kind])[..., None]
        h, w = ink.shape[:2]
        x, y = rng.integers(0, (width - w, height - h)).tolist()
        place = np.s_[y : y + h, x : x + w]
        if not taken[place].any():
            taken[place] = True
            image[place] = ink * rng.integers(140, 256, 3) + (1 - ink) * image[place]
            objects.append((kind, [x, y, w, h]))
    return image, objects


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    rng = np.random.default_rng(0)
    write_scenes(parser.parse_args().root, SPLITS, LETTERS, lambda: scene(rng))


if __name__ == "__main__":
    main()
