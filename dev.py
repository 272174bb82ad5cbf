"""Create .venv in this directory, then run a task in it. Needs only Python 3.11 or later.

python dev.py demo     open napari with the widget and a sample image
python dev.py test     lint, types and tests; further arguments go to pytest
python dev.py quick    the same, without the slow tests
python dev.py minimum  the tests in .venv-minimum, with each dependency at its minimum version
"""

import os
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
TESTED_TORCH = "torch==2.13.0"
QT_ON_DEBIAN = """libgl1 libgl1-mesa-dri libegl1 libglx-mesa0 libxkbcommon-x11-0 libxcb-cursor0
libxcb-icccm4 libxcb-image0 libxcb-keysyms1 libxcb-randr0 libxcb-render-util0 libxcb-xinerama0
libxcb-shape0 libxcb-xfixes0 libdbus-1-3 libfontconfig1 fonts-dejavu-core"""
SLOW_TESTS = "widgets training pipeline/test_wide.py test_real_photos.py test_docs.py"


def run_command(*command):
    print("+", *command, flush=True)
    if exit_code := subprocess.run(command, cwd=ROOT, check=False).returncode:
        sys.exit(exit_code)


def install_system_packages(packages):
    if not shutil.which("dpkg-query"):
        return
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}\n", *packages]
    query_result = subprocess.run(query, capture_output=True, text=True, check=False)
    if query_result.returncode or set(query_result.stdout.split()) != {"installed"}:
        sudo = ["sudo"] if os.geteuid() else []
        run_command(*sudo, "apt-get", "update", "-qq")
        run_command(*sudo, "apt-get", "install", "-y", "-qq", *packages)


def list_minimum_versions():
    """Return a `name==version` requirement for each `name>=version` that users install."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [names for extra, names in project["optional-dependencies"].items() if extra != "dev"]
    requirements = [name for names in (project["dependencies"], *extras) for name in names]
    return [name.replace(">=", "==") for name in requirements if ">=" in name]


def prepare_environment(name, extra, pinned_requirements):
    """Create or update the virtual environment `name`, and return its directory of programs."""
    bin_directory = ROOT / name / ("Scripts" if os.name == "nt" else "bin")
    stamp_path = ROOT / name / f"installed-{extra}"
    pyproject_bytes = (ROOT / "pyproject.toml").read_bytes()
    if not (stamp_path.exists() and stamp_path.read_bytes() == pyproject_bytes):
        if not bin_directory.exists():
            venv.create(bin_directory.parent, with_pip=True)
        pip_install = [bin_directory / "python", "-m", "pip", "install", "-q"]
        run_command(*pip_install, *pinned_requirements, "-e", f".[{extra}]")
        stamp_path.write_bytes(pyproject_bytes)
    return bin_directory


def main(task="", *arguments):
    if task not in ("demo", "test", "quick", "minimum"):
        sys.exit(__doc__)
    headless = sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
    if headless and task == "demo":
        sys.exit("There is no display to open napari on.")
    install_system_packages(QT_ON_DEBIAN.split() + ["xvfb", "xauth"] * headless)
    xvfb_prefix = ["xvfb-run", "-a", "-s", "-screen 0 1440x900x24"] * headless
    if task == "minimum":
        bin_directory = prepare_environment(".venv-minimum", "dev", list_minimum_versions())
        return run_command(*xvfb_prefix, bin_directory / "python", "-m", "pytest", *arguments)
    bin_directory = prepare_environment(".venv", "all" if task == "demo" else "dev", [TESTED_TORCH])
    if task == "demo":
        return run_command(bin_directory / "python", "examples/open_sample.py")
    run_command(bin_directory / "ruff", "check", ".")
    run_command(bin_directory / "ruff", "format", "--check", ".")
    run_command(bin_directory / "lint-imports")
    run_command(bin_directory / "mypy")
    ignore_options = [f"--ignore=tests/{name}" for name in SLOW_TESTS.split() if task == "quick"]
    run_command(*xvfb_prefix, bin_directory / "python", "-m", "pytest", *ignore_options, *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
