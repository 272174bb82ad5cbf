"""Write the hashes of the SRD pairs that the bundled model was trained on, for `evaluate`.

    python experiments/bundled/training_hashes.py DATA MORE

The arguments are those of collect.py. DATA holds downsampled copies of the pairs in MORE.
"""

import csv
import sys
from pathlib import Path

from napari_deshadow.datasets.provenance import BUNDLED_HASHES_PATH, hash_file


def write_hashes(data: Path, more: Path) -> None:
    paths = set()
    with (data / "srd/pairs.csv").open() as table:
        for row in csv.DictReader(table):
            if row["split"] == "train":
                paths.add(data / "srd/train/shadow" / row["shadow"])
                paths.add(data / "srd/targets" / row["target"])
                paths.add(more / "srd_full/shadow" / row["shadow"])
                paths.add(more / "srd_full/shadow_free" / row["target_name"])
    BUNDLED_HASHES_PATH.write_text("".join(f"{x}\n" for x in sorted(set(map(hash_file, paths)))))


if __name__ == "__main__":
    write_hashes(*map(Path, sys.argv[1:]))
