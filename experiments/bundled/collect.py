"""Write the training and validation images at the sizes that rebuild.py reads.

    python experiments/bundled/collect.py DATA MORE SBU OUTPUT

DATA holds srd, photos, backgrounds, lit_faces and the validation sets. MORE holds srd_full,
clothes, things and generated_faces. SBU holds ShadowSeg's `overlays` and `masks` directories.
"""

import argparse
import csv
import hashlib
import shutil
from pathlib import Path

import cv2
import numpy as np
from images import read_image
from PIL import Image

VALIDATION_SETS = "srd/validation streets studio portraits pages garments"
DUPLICATE_CORRELATION = 0.85


def save_resized(pixels: np.ndarray, path: Path, short_side: int, quality: int) -> None:
    image = Image.fromarray(pixels)
    scale = min(1, short_side / min(image.size))
    path.parent.mkdir(parents=True, exist_ok=True)
    resized = image.resize([round(scale * side) for side in image.size], Image.LANCZOS)
    resized.save(path, quality=quality, optimize=True)


def compute_signature(pixels: np.ndarray) -> np.ndarray:
    """Return a unit vector whose dot product with another is the thumbnails' correlation."""
    thumbnail = cv2.resize(pixels.mean(-1), (24, 24), interpolation=cv2.INTER_AREA)
    detail = (thumbnail - cv2.blur(thumbnail, (9, 9))).ravel()
    return detail / np.linalg.norm(detail)


def collect_photos(data: Path, more: Path, output: Path) -> None:
    for name in ("photos", "backgrounds"):
        shutil.copytree(data / name, output / name, copy_function=shutil.copyfile)
    for name, directory, step, short_side, quality in (
        ("close_faces", more / "generated_faces/close", 1, 412, 88),
        ("wide_faces", more / "generated_faces/wide", 3, 384, 85),
        ("lit_faces", data / "lit_faces", 1, 640, 90),
        ("clothes", more / "clothes", 2, 384, 80),
        ("things", more / "things", 4, 384, 82),
    ):
        for path in sorted(directory.iterdir())[::step]:
            save_resized(read_image(path), output / name / path.name, short_side, quality)


def collect_sbu(data: Path, sbu: Path, output: Path) -> None:
    """Undo the red overlay of each predicted mask. Skip the scenes that `streets` scores."""
    scored = np.array([compute_signature(read_image(x)) for x in data.glob("streets/shadow/*")])
    for path in sorted(sbu.glob("masks/*")):
        pixels = np.float32(read_image(sbu / "overlays" / path.name))
        mask = read_image(path).any(-1)
        pixels[mask] = (pixels[mask] + 0.5 - [0.55 * 255, 0, 0]) / 0.45
        pixels = pixels.clip(0, 255).round().astype(np.uint8)
        if (scored @ compute_signature(pixels)).max() > DUPLICATE_CORRELATION:
            print(f"Skipped {path.name}: it duplicates a photo in streets.")
            continue
        save_resized(pixels, output / f"sbu/{path.stem}.jpg", 352, 85)
        Image.fromarray(mask).save(output / "sbu" / path.name)


def collect_srd(rows: list[dict[str, str]], more: Path, output: Path) -> None:
    """Copy the training pairs at their original size. Identical targets are stored once."""
    for name in ("shadow", "target"):
        (output / "srd" / name).mkdir(parents=True)
    with (output / "srd/pairs.csv").open("w") as index:
        for row in rows:
            if row["split"] == "train":
                target = (more / "srd_full/shadow_free" / row["target_name"]).read_bytes()
                name = f"{hashlib.sha1(target).hexdigest()[:10]}.jpg"
                (output / "srd/target" / name).write_bytes(target)
                shutil.copy(more / "srd_full/shadow" / row["shadow"], output / "srd/shadow")
                print(row["shadow"], name, sep=",", file=index)


def collect_validation(rows: list[dict[str, str]], data: Path, output: Path) -> None:
    srd_targets = {row["shadow"]: data / "srd/targets" / row["target"] for row in rows}
    for name in VALIDATION_SETS.split():
        source, destination = data / name, output / "validation" / name.split("/")[0]
        paths = sorted(source.glob("*" if name == "garments" else "shadow/*"))
        for path in paths[:: 2 if name.startswith("srd") else 1]:
            files = {
                f"shadow/{path.stem}.jpg": path,
                f"target/{path.stem}.jpg": srd_targets.get(path.name)
                or source / "shadow_free" / path.name,
                f"mask/{path.stem}.png": source / "mask" / f"{path.stem}.png",
            }
            for relative_path, file in files.items():
                if file.exists():
                    save_resized(read_image(file), destination / relative_path, 448, 88)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "more", "sbu", "output"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    with (options.data / "srd/pairs.csv").open() as table:
        rows = list(csv.DictReader(table))
    collect_photos(options.data, options.more, options.output)
    collect_sbu(options.data, options.sbu, options.output)
    collect_srd(rows, options.more, options.output)
    collect_validation(rows, options.data, options.output)


if __name__ == "__main__":
    main()
