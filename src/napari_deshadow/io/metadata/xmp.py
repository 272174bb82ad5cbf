"""Parse and edit XMP packets, including the extended XMP of JPEG files."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any
from xml.dom import XMLNS_NAMESPACE, minidom
from xml.parsers.expat import ExpatError

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_NOTE_NAMESPACE = "http://ns.adobe.com/xmp/note/"
_RECORD_NAMESPACE = "urn:napari-deshadow:1/"
_EMPTY_PACKET = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{_RDF}"/></x:xmpmeta>'
ORIENTATION_NAME = r"ns\.adobe\.com/tiff/1\.0/Orientation"
_STALE_NAME = (
    r"ns\.adobe\.com/(hdr-gain-map/|xap/1\.0/Thumbnails|xmp/note/HasExtendedXMP)"
    r"|ns\.apple\.com/(HDRGainMap|pixeldatainfo)/"
    r"|ns\.google\.com/photos/(dd/|1\.0/(container|image|depthmap|audio)/)"
    r"|ns\.google\.com/photos/1\.0/camera/(MotionPhoto|MicroVideo)"
)
"""Properties that refer to data that is not written, or hold a copy of the unedited image."""
LOCATION_NAME = re.compile(
    r"gps|latitude|longt?itude|altitude|(?<!al)location|coordinates|geotag"
    r"|(\b|_)(city|(province)?state|country(code|name)?|lat|lon|lng)\b",
    re.IGNORECASE,
)
"""Matches the names under which cameras, drones and editors store a location."""

_STANDARD_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_EXTENSION_PREFIX = b"http://ns.adobe.com/xmp/extension/\0"
_SEGMENT_CAPACITY = 65_400


def _parse_packet(packet: bytes | None) -> Any:
    """Return the DOM document, or None if `packet` is not well-formed XMP."""
    try:
        document = minidom.parseString((packet or b"").strip(b"\0 \r\n"))
    except (ExpatError, LookupError, ValueError):
        return None
    return document if document.getElementsByTagNameNS(_RDF, "RDF") else None


def _serialize_packet(document: Any) -> bytes:
    return "".join(node.toxml() for node in document.childNodes).encode()


def _get_root(document: Any) -> Any:
    return document.getElementsByTagNameNS(_RDF, "RDF")[0]


def _list_properties(parents: Sequence[Any]) -> list[Any]:
    """Return the properties of the `parents` nodes, which are attributes or child elements."""
    return [
        node
        for parent in parents
        if parent.attributes is not None
        for node in (*parent.attributes.values(), *parent.childNodes)
        if node.namespaceURI not in (None, _RDF, XMLNS_NAMESPACE)
    ]


def _remove_node(node: Any) -> None:
    if isinstance(node, minidom.Attr):
        node.ownerElement.removeAttributeNode(node)  # type: ignore[union-attr]
    else:
        node.parentNode.removeChild(node)


def _add_description(document: Any, attributes: dict[str, str]) -> Any:
    description = _get_root(document).appendChild(document.createElement("rdf:Description"))
    for name, value in {"xmlns:rdf": _RDF, "rdf:about": "", **attributes}.items():
        description.setAttribute(name, value)
    return description


def remove_properties(packet: bytes | None, pattern: re.Pattern[str]) -> bytes | None:
    """Remove the properties, at any depth, whose namespace and name match `pattern`.

    A malformed packet is dropped whole if it matches.
    """
    if not packet or not (document := _parse_packet(packet)):
        text = (packet or b"").replace(b"\0", b"").decode("latin-1")
        return None if pattern.search(text) else packet
    matches = [
        node
        for node in _list_properties(document.getElementsByTagName("*"))
        if pattern.search(f"{node.namespaceURI.rstrip('/')}/{node.localName}")
    ]
    if not matches:
        return packet
    for node in matches:
        _remove_node(node)
    elements = document.getElementsByTagName("*")
    used_namespaces = {node.namespaceURI for node in (*elements, *_list_properties(elements))}
    for element in elements:  # some readers test only for the namespace declaration
        for node in list(element.attributes.values()):
            is_unused = node.namespaceURI == XMLNS_NAMESPACE and node.value not in used_namespaces
            if is_unused and pattern.search(node.value):
                _remove_node(node)
    return _serialize_packet(document)


def clean_packet(packet: bytes | None, reset_orientation: bool) -> bytes | None:
    """Remove the properties that are stale in an edited image, and optionally the orientation."""
    pattern = f"{_STALE_NAME}|{ORIENTATION_NAME}" if reset_orientation else _STALE_NAME
    return remove_properties(packet, re.compile(pattern))


def set_record(packet: bytes | None, record: dict[str, Any]) -> bytes | None:
    """Store `record` as JSON, replacing any earlier one. A malformed packet is not changed."""
    if not (document := _parse_packet(packet or _EMPTY_PACKET.encode())):
        return packet
    for node in _list_properties(_get_root(document).childNodes):
        if node.namespaceURI == _RECORD_NAMESPACE:
            _remove_node(node)
    description = _add_description(document, {"xmlns:deshadow": _RECORD_NAMESPACE})
    text = document.createTextNode(json.dumps(record))
    description.appendChild(document.createElement("deshadow:Record")).appendChild(text)
    return _serialize_packet(document)


def join_segments(segments: Sequence[bytes]) -> bytes | None:
    """Merge the standard packet of a JPEG's APP1 segments with the extension that it names."""

    def list_payloads(prefix: bytes) -> list[bytes]:
        return [segment.removeprefix(prefix) for segment in segments if segment.startswith(prefix)]

    packet = next(iter(list_payloads(_STANDARD_PREFIX)), None)
    # Each chunk starts with a digest of 32 bytes, the total length and its own offset.
    chunks = [x[40:] for x in sorted(list_payloads(_EXTENSION_PREFIX)) if x[:32] in (packet or b"")]
    extension = _parse_packet(b"".join(chunks))
    if not extension or not (document := _parse_packet(packet)):
        return packet
    for description in _get_root(extension).childNodes:
        copy = _get_root(document).appendChild(document.importNode(description, True))
        for ancestor in (_get_root(extension), extension.documentElement):
            for node in ancestor.attributes.values() if copy.attributes is not None else ():
                if node.prefix == "xmlns" and not copy.hasAttribute(node.name):
                    copy.setAttributeNS(node.namespaceURI, node.name, node.value)
    return _serialize_packet(document)


def split_segments(packet: bytes | None) -> list[bytes]:
    """Return APP1 segments. The largest properties move to an extension if one is too small."""
    packet = packet or b""
    packet = packet.rstrip() if len(packet) > _SEGMENT_CAPACITY else packet
    if len(packet) <= _SEGMENT_CAPACITY:
        return [_STANDARD_PREFIX + packet] if packet else []
    if not (document := _parse_packet(packet)):  # a malformed packet cannot be split
        return []
    standard, extension = (minidom.parseString(document.documentElement.toxml()) for _ in range(2))

    def get_size(node: Any) -> int:
        return len((node.value if isinstance(node, minidom.Attr) else node.toxml()).encode())

    properties = (_list_properties(_get_root(x).childNodes) for x in (standard, extension))
    free_bytes = _SEGMENT_CAPACITY // 2  # the rest is for namespaces and white space
    for standard_node, extension_node in sorted(
        zip(*properties, strict=True), key=lambda pair: get_size(pair[0])
    ):
        free_bytes -= get_size(standard_node) + len(standard_node.nodeName) + 8
        _remove_node(extension_node if free_bytes > 0 else standard_node)
    payload = _serialize_packet(extension)
    digest = hashlib.md5(payload, usedforsecurity=False).hexdigest().upper()
    _add_description(standard, {"xmlns:xmpNote": _NOTE_NAMESPACE, "xmpNote:HasExtendedXMP": digest})
    header = _EXTENSION_PREFIX + digest.encode() + len(payload).to_bytes(4)
    return [
        _STANDARD_PREFIX + re.sub(rb">\s+<", b"><", _serialize_packet(standard)),
        *(
            header + offset.to_bytes(4) + payload[offset : offset + _SEGMENT_CAPACITY]
            for offset in range(0, len(payload), _SEGMENT_CAPACITY)
        ),
    ]
