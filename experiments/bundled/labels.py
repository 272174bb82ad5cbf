"""Masks of the shadows in the everyday photos, from the model-labelled polygons of shadows.toml."""

import tomllib
from pathlib import Path

import cv2
import numpy as np

LABELS = tomllib.loads(Path(__file__).with_name("shadows.toml").read_text())
MARGIN = 0.03
"""The uncertain margin around each polygon, as a fraction of the side length."""


def rasterize_labels(name, size):
    """Return uint8 (size, size, 2): the shadow mask and the mask of uncertain pixels."""
    shadow, uncertain = np.zeros((2, size, size), np.uint8)
    label = LABELS.get(name, {})
    for polygon in label.get("shadow", []):
        cv2.fillPoly(shadow, [np.int32(np.reshape(polygon, (-1, 2)) * size / 100)], 255)
    for box in label.get("unsure", []):
        cv2.rectangle(uncertain, *np.int32(np.reshape(box, (2, 2)) * size / 100), 255, -1)
    kernel = np.ones((2 * round(MARGIN * size) + 1,) * 2)
    return np.dstack([cv2.erode(shadow, np.ones((3, 3))), uncertain | cv2.dilate(shadow, kernel)])
