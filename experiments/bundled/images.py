"""Read the source photos, and split them into training and held-out sets."""

import os
import tomllib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

FACE_LANDMARKS = tomllib.loads(Path(__file__).with_name("faces.toml").read_text())
HOLDOUT_INTERVALS = {"photos": 8, "lit_faces": 4, "close_faces": 8}
"""Every n-th image of these sets is never trained on, so that harm can be measured on it."""


def read_image(path: Path, size: tuple[int, int] | None = None) -> np.ndarray:
    image = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    return image if size is None else cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def map_threads(function: Callable, items: Iterable) -> list:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, items))


def split_images(data_directory: Path, name: str) -> tuple[list[Path], list[Path]]:
    """Return the training paths and the held-out paths of the set called `name`."""
    paths = sorted(data_directory.glob(f"{name}/*.jpg"))
    if name == "photos":
        patterns = "photos/*/*.jpg", "backgrounds/[cg]*/*.jpg"
        paths = sorted(path for pattern in patterns for path in data_directory.glob(pattern))
        paths = [path for path in paths if path.parent.name != "grocery" or int(path.stem) % 2]
    held_out = paths[:: HOLDOUT_INTERVALS[name]] if name in HOLDOUT_INTERVALS else []
    labelled_faces = {data_directory / f"{face}.jpg" for face in FACE_LANDMARKS}
    held_out = [path for path in held_out if path not in labelled_faces]
    return [path for path in paths if path not in held_out], held_out
