"""Speed and memory of `remove_shadows`: python benchmarks/removal.py [DEVICE]"""

import subprocess
import sys
import threading

import psutil
from common import make_photo, measure_backbone_seconds, measure_seconds, report_result

from napari_deshadow import remove_shadows

GPU_MILLISECONDS = {"256x256 with a mask": 5, "24 MP with a mask": 100}


def measure_speed(device):
    unit = measure_backbone_seconds()

    def measure_case(name, image, mask, limit, repeats):
        elapsed = measure_seconds(lambda: remove_shadows(image, mask, device=device), repeats)
        report_result(f"{name} ({1000 * elapsed:.0f} ms)", elapsed / unit, limit, "B")
        if device != "cpu" and name in GPU_MILLISECONDS:
            report_result(name, 1000 * elapsed, GPU_MILLISECONDS[name], "ms")

    measure_case("256x256 with a mask", *make_photo(256, 256)[::2], 0.33, 21)
    measure_case("256x256 with detection", make_photo(256, 256)[0], None, 0.55, 21)
    measure_case("840x640 with a mask", *make_photo(840, 640)[::2], 1.2, 11)
    image, _, mask = make_photo(6000, 4000)
    measure_case("24 MP with a mask", image, mask, 5, 3)
    measure_case("24 MP with detection", image, None, 6.5, 3)


def measure_memory(columns, rows, masked):
    """Report peak resident memory, excluding the input and the outputs."""
    remove_shadows(*make_photo(256, 256)[::2], device="cpu")
    image, _, mask = make_photo(columns, rows)
    process, done = psutil.Process(), threading.Event()
    peaks = [before := process.memory_info().rss]

    def sample_memory():
        while not done.wait(0.002):
            peaks.append(process.memory_info().rss)

    threading.Thread(target=sample_memory).start()
    result = remove_shadows(image, mask if masked else None, device="cpu")
    # Pages of an output that were never written are not resident, so only the rest is taken off.
    held = process.memory_info().rss
    done.set()
    del result
    outputs = held - process.memory_info().rss
    case_name = (
        f"Memory at {columns * rows / 1e6:.0f} MP with {'a mask' if masked else 'detection'}"
    )
    report_result(
        case_name,
        (max(*peaks, held) - before - outputs) / 1e6,
        300 + 4 * columns * rows / 1e6,
        "MB",
    )


if __name__ == "__main__":
    if len(sys.argv) == 4:
        measure_memory(*map(int, sys.argv[1:]))
    else:
        measure_speed(sys.argv[1] if sys.argv[1:] else "cpu")
    if len(sys.argv) == 1:
        for case_name in ("6000 4000 1", "6000 4000 0", "20000 12000 1", "20000 12000 0"):
            subprocess.run([sys.executable, __file__, *case_name.split()], check=True)
