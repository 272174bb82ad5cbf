"""WebP and BMP, through Pillow."""

from pathlib import Path

import cv2
from PIL import Image

from napari_deshadow.core.photo import Photo
from napari_deshadow.io.codecs import pillow
from napari_deshadow.io.formats import detect_format

_LOSSLESS_WEBP = {"lossless": True, "exact": True, "quality": 20, "method": 1}


def read_file(path: Path) -> Photo:
    file_format = str(detect_format(path))
    with pillow.open_image(path.read_bytes(), file_format) as image:
        return pillow.create_photo(image, pillow.decode_pixels(image), file_format)


def write_file(path: Path, photo: Photo, quality: int | None) -> None:
    pixels, options = photo.pixels, pillow.get_save_options(photo)
    if photo.format == "WEBP":
        options |= {"quality": quality} if quality else _LOSSLESS_WEBP
    if photo.format == "BMP" and pixels.shape[2:] == (4,):  # Pillow would drop the alpha
        path.write_bytes(cv2.imencode(".bmp", pixels[..., [2, 1, 0, 3]])[1].tobytes())
    else:
        path.write_bytes(pillow.encode_image(Image.fromarray(pixels), photo.format, **options))
