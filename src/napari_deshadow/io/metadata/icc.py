"""Convert the color tags of each format to an ICC profile."""

import io
from collections.abc import Sequence
from functools import lru_cache

import imagecodecs
import numpy as np
from PIL import Image, ImageCms

from napari_deshadow.core.levels import decode_srgb

_D65 = (0.3127, 0.3290)
# By ITU-T H.273's code points: the x and y of white, red, green and blue, and the gamma.
_CHROMATICITIES = {
    1: (*_D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06),
    9: (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    12: (*_D65, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060),
}
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0}
_HDR_CURVES = (16, 18)


def create_profile(
    chromaticities: Sequence[float] | None, gamma: float | None, is_gray: bool = False
) -> bytes | None:
    """Return a profile in which None stands for sRGB's value, or None for invalid values."""
    points = [float(value) for value in chromaticities or _CHROMATICITIES[1]]
    if len(points) != 8 or not all(0 <= p < 1 for p in points) or not all(points[1::2]):
        return None
    curve = None if gamma else decode_srgb(np.linspace(0, 1, 1024, dtype=np.float32))
    try:
        return bytes(
            imagecodecs.cms_profile(
                "gray" if is_gray else "rgb",
                whitepoint=points[:2],
                primaries=None if is_gray else points[2:],
                gamma=gamma or None,
                transferfunction=curve,
            )
        )
    except imagecodecs.CmsError:
        return None


def create_cicp_profile(primaries: int, transfer: int, is_gray: bool) -> bytes | None:
    """Return the profile for H.273 code points (cICP, nclx), or None for sRGB and HDR."""
    if transfer in _HDR_CURVES or not (primaries in (9, 12) or transfer in _GAMMAS):
        return None
    return create_profile(_CHROMATICITIES.get(primaries), _GAMMAS.get(transfer), is_gray)


@lru_cache(maxsize=8)
def is_linear(profile: bytes | None) -> bool:
    """Return whether `profile` maps 128 to about 188 in sRGB, as a linear transfer curve does."""
    if not profile:
        return False
    mid_gray = Image.new("L", (1, 1), 128).convert("L" if profile[16:20] == b"GRAY" else "RGB")
    try:
        converted = ImageCms.profileToProfile(
            mid_gray, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
        )
    except ImageCms.PyCMSError:  # a corrupt or CMYK profile
        return False
    return bool(abs(np.asarray(converted).mean() - 188) < 8)
