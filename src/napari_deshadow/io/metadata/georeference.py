"""The files that georeference an image: its world file, ``.prj`` and GDAL's ``.aux.xml``."""

import re
from contextlib import suppress
from pathlib import Path

from napari_deshadow.core.atomic import write_atomically
from napari_deshadow.core.errors import OutputExists
from napari_deshadow.core.photo import Photo

Scale = tuple[float, float]
"""The width and the height of a downscaled pixel, in original pixels."""

_STATISTICS = re.compile(
    rb'\s*<(Item|MDI) (name|key)="STATISTICS_[^>]*(?<!/)>.*?</\1>|\s*<Histograms>.*?</Histograms>',
    re.DOTALL,
)
_GEOTRANSFORM = re.compile(rb"(?<=<GeoTransform>)[^<]*")
_SUFFIX = re.compile(r"\.(aux\.xml|prj|wld|(tf|tiff?|jg|jpe?g|pg|png|bp|bmp|wp|webp)w)$", re.I)


def is_georeference_file(path: Path) -> bool:
    return bool(_SUFFIX.search(path.name))


def remove_statistics(xml: bytes) -> bytes:
    """Remove from GDAL's XML the band statistics and histograms, which describe the old pixels."""
    return _STATISTICS.sub(b"", xml)


def _list_candidates(image_path: Path) -> list[Path]:
    """Return the ``.aux.xml``, the ``.prj``, and then the world file names in GDAL's order."""
    suffix = image_path.suffix.lower()
    world_suffixes = [f"{suffix[:2]}{suffix[-1]}w", f"{suffix}w"] if suffix else []
    suffixes = [".prj", *world_suffixes, ".wld"]
    return [
        image_path.with_name(f"{image_path.name}.aux.xml"),
        *map(image_path.with_suffix, suffixes),
    ]


def read_files(image_path: Path) -> dict[Path, bytes]:
    """Return the content of the georeferencing files next to `image_path`."""
    files = {}
    for index, candidate in enumerate(_list_candidates(image_path)):
        for path in (candidate, candidate.with_suffix(candidate.suffix.upper())):
            with suppress(OSError):
                files[path] = remove_statistics(path.read_bytes())
                if index > 1:  # only the first world file applies
                    return files
                break
    return files


def write_files(files: dict[Path, bytes], image_path: Path, source: Photo, overwrite: bool) -> None:
    """Write `files` under the name of `image_path`, before the image itself is moved there.

    The georeferencing files of a replaced image are deleted. Those of `source` are never changed,
    unless it is the replaced image.
    """
    if not source.georeference_files:
        return
    if image_path.exists() and not overwrite:
        raise OutputExists(f"{image_path} exists.")
    aux_path, projection_path, world_path, *_ = candidates = _list_candidates(image_path)
    targets = {".xml": aux_path, ".prj": projection_path}
    contents = {targets.get(path.suffix.lower(), world_path): data for path, data in files.items()}
    is_in_place = source.path and source.path.resolve() == image_path.resolve()
    protected_paths = set() if is_in_place else {x.resolve() for x in source.georeference_files}
    for path in candidates:
        is_protected = path.resolve() in protected_paths
        if path not in contents:
            if image_path.exists() and not is_protected:
                path.unlink(missing_ok=True)
        elif not (path.exists() and path.read_bytes() == contents[path]):
            with write_atomically(path, overwrite and not is_protected) as temporary_path:
                temporary_path.write_bytes(contents[path])


def scale_files(files: dict[Path, bytes], scale: Scale) -> dict[Path, bytes]:
    """Adapt the affine transforms to a downscaled image, and drop what cannot be adapted."""
    x_scale, y_scale = scale

    def scale_geotransform(match: re.Match[bytes]) -> bytes:
        factors = zip(match[0].split(b","), (1, x_scale, y_scale) * 2, strict=True)
        return ", ".join(str(float(value) * factor) for value, factor in factors).encode()

    def scale_world_file(data: bytes) -> bytes:
        a, d, b, e, x, y = map(float, data.decode("utf-8-sig").replace(",", ".").split())
        # The origin is the center of the top left pixel.
        column, row = (x_scale - 1) / 2, (y_scale - 1) / 2
        x, y = x + a * column + b * row, y + d * column + e * row
        values = a * x_scale, d * x_scale, b * y_scale, e * y_scale, x, y
        return "".join(f"{value}\n" for value in values).encode()

    scaled_files = {}
    for path, data in files.items():
        with suppress(ValueError):
            if path.suffix.lower() not in (".xml", ".prj"):
                scaled_files[path] = scale_world_file(data)
            elif b"<GCPList" not in data:
                scaled_files[path] = _GEOTRANSFORM.sub(scale_geotransform, data)
    return scaled_files
