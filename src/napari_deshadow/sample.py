"""The sample image: a synthetic shadow on scikit-image's public-domain textures."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage import data


class ShadowedPhoto(NamedTuple):
    image: NDArray[np.uint8]
    target: NDArray[np.uint8]
    mask: NDArray[np.bool_]


def shadowed_photo() -> ShadowedPhoto:
    """Return a 512x768 image of a horse's shadow, its shadow-free target and its mask."""
    paving = (data.brick() / 255)[..., None] ** 0.7 * (1.12, 0.98, 0.86)
    grass = 0.12 + (data.grass()[:, :256] / 255)[..., None] * (0.62, 0.78, 0.3)
    target = np.hstack([paving, grass]).clip(0, 1)
    shear = np.array([[0.85, 0.05], [0.22, 0.72]])
    horse = ndimage.affine_transform(1.0 - data.horse(), shear, (-75, -135), (512, 768), order=1)
    height = np.linspace(1, 0, 512)[:, None]  # the penumbra widens with the height
    occlusion = sum(
        weight * ndimage.gaussian_filter(horse, sigma)
        for weight, sigma in ((height, 4), (1 - height, 1.2))
    )
    image = target * (1 - np.asarray(occlusion)[..., None] * (0.58, 0.53, 0.44))
    image, target = ((array * 255).round().astype(np.uint8) for array in (image, target))
    return ShadowedPhoto(image, target, np.asarray(occlusion) > 0.5)


def make_sample_layers() -> list[tuple[Any, dict[str, Any], str]]:
    """Return the layer data tuples for File > Open Sample."""
    return [(shadowed_photo().image, {"name": "horse", "rgb": True}, "image")]
