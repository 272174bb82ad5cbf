"""Camera RAW, developed to 16-bit sRGB by the optional rawpy. It is read-only."""

import re
from contextlib import suppress
from pathlib import Path

from napari_deshadow.core.limits import check_plane_size
from napari_deshadow.core.photo import Photo
from napari_deshadow.io.metadata import exif, icc, xmp

_XMP_PACKET = re.compile(rb"<x:xmpmeta\b.*?</x:xmpmeta>", re.DOTALL)
_DEVELOP_SETTINGS = re.compile(
    rf"camera-raw-(saved-)?settings|darktable\.sf\.net|{xmp.ORIENTATION_NAME}"
)
"""XMP properties that an editor would apply to the developed image a second time."""


def read_file(path: Path) -> Photo:
    try:
        import rawpy
    except ImportError:
        raise ValueError("camera RAW needs the raw extra: napari-deshadow[raw]") from None
    try:
        with path.open("rb") as file, rawpy.imread(file) as raw:
            check_plane_size(raw.sizes.height, raw.sizes.width)
            # No parameter depends on the pixels, so equal exposures develop equally.
            pixels = raw.postprocess(
                output_bps=16,
                use_camera_wb=raw.camera_whitebalance[0] > 0,
                gamma=(2.4, 12.92),
                no_auto_bright=True,
                adjust_maximum_thr=0,
            )
    except rawpy.LibRawError as error:
        raise ValueError("it is corrupt, or from a camera that LibRaw does not support") from error
    is_gray = pixels.shape[-1] == 1
    return Photo(
        pixels[..., 0] if is_gray else pixels,
        has_channels=not is_gray,
        format="RAW",
        icc_profile=icc.create_profile(None, None, is_gray),
        exif=exif.serialize_tags(exif.read_tags(path)),
        xmp=xmp.remove_properties(_read_xmp(path), _DEVELOP_SETTINGS),
        levels=(0, 65535),
    )


def _read_xmp(path: Path) -> bytes | None:
    """Return the packet of the XMP sidecar, or else the one embedded in the RAW file."""
    sidecars = (
        Path(stem + x) for stem in (str(path), str(path.with_suffix(""))) for x in (".xmp", ".XMP")
    )
    for source in (*sidecars, path):
        with suppress(OSError):
            if match := _XMP_PACKET.search(source.read_bytes()):
                return match[0]
    return None
