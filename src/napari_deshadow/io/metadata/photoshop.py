"""Photoshop image resources, which hold the IPTC metadata of JPEG and TIFF files."""

from collections.abc import Iterator
from typing import NamedTuple

IPTC = 1028
_STALE_IDS = (1033, 1036, 1058, 1059, 1060)  # thumbnails, and copies of EXIF and XMP
_LOCATION_DATASETS = (26, 27, 90, 92, 95, 100, 101)  # content location, city, state and country


class _Resource(NamedTuple):
    resource_id: int
    payload: bytes
    serialized: bytes


def serialize_resource(resource_id: int, payload: bytes) -> bytes:
    header = b"8BIM" + resource_id.to_bytes(2) + bytes(2) + len(payload).to_bytes(4)
    return header + payload + bytes(len(payload) % 2)


def _parse_resources(block: bytes | None) -> Iterator[_Resource]:
    block, offset = block or b"", 0
    while block[offset : offset + 4] == b"8BIM" and offset + 12 <= len(block):
        start = offset + 6 + (block[offset + 6] + 2) // 2 * 2 + 4  # the name has an even length
        length = int.from_bytes(block[start - 4 : start])
        end = start + length + length % 2
        resource_id = int.from_bytes(block[offset + 4 : offset + 6])
        yield _Resource(resource_id, block[start : start + length], block[offset:end])
        offset = end


def get_iptc(block: bytes | None) -> bytes | None:
    return next((x.payload for x in _parse_resources(block) if x.resource_id == IPTC), None)


def remove_stale_resources(block: bytes | None) -> bytes | None:
    resources = _parse_resources(block)
    return b"".join(x.serialized for x in resources if x.resource_id not in _STALE_IDS) or None


def strip_location(block: bytes | None) -> bytes | None:
    """Remove the IPTC datasets that name a location."""
    iptc, offset, datasets = get_iptc(block) or b"", 0, []
    while iptc[offset : offset + 1] == b"\x1c" and offset + 5 <= len(iptc):
        end = offset + 5 + int.from_bytes(iptc[offset + 3 : offset + 5])
        if not (iptc[offset + 1] == 2 and iptc[offset + 2] in _LOCATION_DATASETS):
            datasets.append(iptc[offset:end])
        offset = end
    others = b"".join(x.serialized for x in _parse_resources(block) if x.resource_id != IPTC)
    return (serialize_resource(IPTC, b"".join(datasets)) if datasets else b"") + others or None
