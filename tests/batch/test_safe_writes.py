"""Writes are atomic, and replace an existing file only on request."""

import os
from contextlib import contextmanager

import numpy as np
import pytest
from scenes import make_scene, save_image

from napari_deshadow import detect_files, evaluate, read_photo, remove_files, write_photo
from napari_deshadow.cli.main import main
from napari_deshadow.io.formats import FORMATS
from napari_deshadow.models.store import load_model, save_model

IMAGE, TARGET, MASK = make_scene(96, 128)


@contextmanager
def limit_file_size(size):
    """Set RLIMIT_FSIZE to `size` bytes, which causes the same short write as a full disk."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def check_full_disk_preserves_file(path, write):
    write()
    original_bytes, files = path.read_bytes(), set(path.parent.iterdir())
    for max_size in (0, len(original_bytes) // 2, len(original_bytes) - 1):
        with pytest.raises(OSError), limit_file_size(max_size):
            write()
        assert (path.read_bytes(), set(path.parent.iterdir())) == (original_bytes, files)


@pytest.mark.parametrize(
    "suffix", {format_name: suffix for suffix, format_name in FORMATS.items()}.values()
)
def test_full_disk_preserves_existing_image(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    check_full_disk_preserves_file(path, lambda: write_photo(path, IMAGE))


@pytest.mark.parametrize("shape", [(96, 128, 3), (3, 9, 11, 3)])
def test_full_disk_preserves_existing_uncompressed_tiff(tmp_path, shape):
    like, path = read_photo(save_image(tmp_path / "in.tif", IMAGE)), tmp_path / "a.tif"
    check_full_disk_preserves_file(path, lambda: write_photo(path, np.resize(IMAGE, shape), like))


def test_full_disk_preserves_existing_model_and_csv(tmp_path, pairs):
    model, report, path = load_model(), evaluate(pairs, results=pairs / "shadow"), tmp_path / "a"
    check_full_disk_preserves_file(path, lambda: save_model(model, path))
    check_full_disk_preserves_file(path, lambda: report.write_csv(path))


@pytest.mark.parametrize("mask", [MASK, ~np.ones_like(MASK)], ids=["encoded", "copied"])
def test_truncated_write_is_reported_as_failure(tmp_path, mask):
    path, mask_argument = (
        save_image(tmp_path / "a.jpg", IMAGE),
        save_image(tmp_path / "m.png", mask),
    )
    with limit_file_size(1000):
        outcome = remove_files(path, tmp_path / "out", mask=mask_argument)
    assert (list(outcome.failed), list((tmp_path / "out").iterdir())) == ([path], [])


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize("links", [False, True])
@pytest.mark.parametrize(
    ("function", "pixels"), [(remove_files, IMAGE), (remove_files, TARGET), (detect_files, IMAGE)]
)
def test_concurrent_output_is_not_replaced(tmp_path, monkeypatch, function, pixels, links, skip):
    def raise_permission_error(*_):
        raise PermissionError

    if not links:
        monkeypatch.setattr(os, "link", raise_permission_error)
    paths, calls = [save_image(tmp_path / name, pixels) for name in ("a.png", "b.png")], []

    def write_concurrent_output(fraction):
        calls.append(fraction)
        if len(calls) == 2:
            (tmp_path / "out/a.png").write_bytes(b"theirs")

    outcome = function(
        paths, tmp_path / "out", progress=write_concurrent_output, skip_existing=skip
    )
    assert (tmp_path / "out/a.png").read_bytes() == b"theirs"
    assert (list(outcome.skipped if skip else outcome.failed), outcome.done) == (
        paths[:1],
        paths[1:],
    )
    assert read_photo(tmp_path / "out/b.png").plane_shape == MASK.shape


def test_recursive_mirrors_subdirectories_and_excludes_outputs(tmp_path):
    root = tmp_path / "in"
    for name in ("a.png", "x/a.png", "x/y/a.png", ".hidden/a.png"):
        save_image(root / name, IMAGE)
        save_image(root / "masks" / name, MASK & (name != "x/a.png"))
    command = ["remove", root, "--out", root / "out", "--mask", root / "masks", "--recursive"]
    for extra_flags in ([], ["--overwrite"]):
        assert main([*map(str, command), *extra_flags]) == 0
        results = {p.relative_to(root / "out").as_posix(): p for p in (root / "out").rglob("*.png")}
        changed = {name: (read_photo(p).pixels != IMAGE).any() for name, p in results.items()}
        assert changed == {"a.png": True, "x/a.png": False, "x/y/a.png": True}


def test_ambiguous_mask_fails_only_its_photo(tmp_path):
    photos = [save_image(tmp_path / "in" / name, IMAGE) for name in ("a.png", "b.png")]
    for name in ("a.png", "a.bmp", "b.png"):
        save_image(tmp_path / "masks" / name, MASK)
    outcome = remove_files(tmp_path / "in", tmp_path / "out", mask=tmp_path / "masks")
    assert outcome.done == photos[1:]
    assert "a.bmp" in outcome.failed[photos[0]]
