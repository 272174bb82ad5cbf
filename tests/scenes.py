"""Synthetic images, datasets and recipes with known ground truth."""

import json
from xml.etree import ElementTree

import cv2
import numpy as np
from PIL import Image

SHADOW_GAIN = (0.45, 0.5, 0.58)
TINY_BRANCH = {
    "widths": [8, 8, 8],
    "blocks": 1,
    "stride": 2,
    "level_blocks": False,
    "attention": False,
}
TINY = {
    "network": {"imb": TINY_BRANCH, "idb": TINY_BRANCH, "detector": False},
    "validation_size": 32,
    "imb": {"size": 32, "batch": 2, "validations": 1},
    "idb": {"size": 32, "final_size": 48, "batch": 4, "shards": 2, "validations": 3},
}
"""Overrides of the compact recipe that reduce a training step to milliseconds."""


def make_texture(height=192, width=256, seed=0, grain=0.05):
    """Return a shadow-free uint8 RGB texture. `grain` scales its high-frequency noise."""
    rng = np.random.default_rng(seed)
    fine = cv2.GaussianBlur(rng.standard_normal((height, width), np.float32), (0, 0), 0.7)
    coarse = cv2.resize(
        rng.standard_normal((14, 14), np.float32), (width, height), interpolation=cv2.INTER_CUBIC
    )
    shading = 1 + 2 * grain * fine + 0.03 * coarse
    return (shading[..., None] * np.float32([175, 160, 140])).clip(0, 255).astype(np.uint8)


def make_disk_mask(shape, center=(0.5, 0.5), radius=0.25):
    """Return a boolean disk. `center` and `radius` are fractions of `shape`."""
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    distance = np.hypot(rows - center[0] * shape[0], columns - center[1] * shape[1])
    return distance < radius * min(shape[:2])


def add_shadow(target, mask, softness=1.2):
    """Multiply `target` by `SHADOW_GAIN` inside `mask`, blurred with sigma `softness`."""
    occlusion = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), softness)[..., None]
    return (target * (1 + (np.float32(SHADOW_GAIN) - 1) * occlusion)).round().astype(np.uint8)


def make_scene(height=192, width=256, seed=0):
    """Return a shadowed image, its shadow-free target and its mask."""
    target = make_texture(height, width, seed)
    mask = make_disk_mask(target.shape)
    return add_shadow(target, mask), target, mask


def compute_psnr(actual, expected):
    return 10 * np.log10(255**2 / max(np.mean((actual.astype(float) - expected) ** 2), 1e-10))


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels * np.uint8(255) if pixels.dtype == bool else pixels).save(
        path, **options
    )
    return path


def write_pairs(root, count=6, directories=("shadow", "shadow_free", None), size=(48, 64), seed=0):
    """Write `count` scenes into the image, target and mask `directories`. None omits one."""
    for index in range(count):
        for directory, pixels in zip(directories, make_scene(*size, seed + index), strict=True):
            if directory:
                save_image(root / directory / f"p{index}.png", pixels)
    return root


def format_toml(values):
    """Serialize nested dictionaries as TOML with dotted keys."""
    lines = []
    for key, value in values.items():
        if isinstance(value, dict):
            lines += [f"{key}.{line}" for line in format_toml(value).splitlines()]
        else:
            lines.append(f"{key} = {str(value).lower()}")
    return "\n".join(lines)


def read_record(xmp_packet):
    """Return the provenance record that a result's XMP holds."""
    element = ElementTree.fromstring(xmp_packet).find(".//{urn:napari-deshadow:1/}Record")
    return json.loads(element.text)
