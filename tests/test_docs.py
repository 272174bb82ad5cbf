"""Tests of the manual's code blocks, the API reference, the examples and the manifest."""

import doctest
import inspect
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import npe2
import numpy as np
import pytest
from scenes import compute_psnr, make_scene, save_image, write_pairs

import napari_deshadow
from napari_deshadow.cli.main import build_parser, main
from napari_deshadow.sample import shadowed_photo

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def find_commands(page):
    lines = "".join(find_code_blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("deshadow ")]


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if find_code_blocks(p, "python") or find_commands(p)],
    ids=lambda p: p.name,
)
def test_page_code_blocks_run(page, tmp_path, monkeypatch, qtbot):
    """Training commands are only parsed, since they take minutes."""
    monkeypatch.chdir(tmp_path)
    image, _, mask = make_scene()
    for name, pixels in {"photo.jpg": image, "photos/a.jpg": image, "masks/a.png": mask}.items():
        save_image(tmp_path / name, pixels)
    write_pairs(tmp_path / "pairs", 3)
    shutil.copytree(tmp_path / "pairs/shadow", tmp_path / "their_results")
    save_image(tmp_path / "logos/a.png", mask & (np.arange(256) < 100))
    namespace = {}
    for block in find_code_blocks(page, "python"):
        exec(block, namespace)
    if "viewer" in namespace:
        namespace["viewer"].close()
    for arguments in find_commands(page):
        if arguments[0] == "train" or any("SRD" in argument for argument in arguments):
            build_parser().parse_args(arguments)
        else:
            assert main(arguments) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / link).exists()
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text("utf-8")):
        target = (page.parent / link if link else page).read_text("utf-8")
        headings = re.findall(r"^#+ (.*)", target.lower(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_api_reference_matches_docstrings():
    generator = runpy.run_path(str(ROOT / "docs/generate_api.py"))
    expected = generator["generate_reference"]()
    assert generator["OUTPUT_PATH"].read_text("utf-8") == expected, "run docs/generate_api.py"


@pytest.mark.parametrize("name", [name for name in napari_deshadow.__all__ if name.islower()])
def test_public_function_has_complete_docstring_and_passing_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    function = getattr(napari_deshadow, name)
    docstring, signature = inspect.getdoc(function), inspect.signature(function)
    assert "\nParameters\n" in docstring
    assert "\nReturns\n" in docstring or signature.return_annotation is None
    documented = re.findall(r"\w+", " ".join(re.findall(r"^([*\w, ]+)(?: :|$)", docstring, re.M)))
    assert set(signature.parameters) - {"options"} <= set(documented)
    example = doctest.DocTestParser().get_doctest(docstring, {name: function}, name, None, None)
    failure_count, example_count = doctest.DocTestRunner().run(example)
    assert failure_count == 0 < example_count


def test_viewer_example_removes_shadow(qtbot):
    session = runpy.run_path(str(ROOT / "examples/viewer_session.py"))
    assert compute_psnr(session["result"].data, shadowed_photo().target) > 28
    session["viewer"].close()


def test_demo_does_not_import_torch():
    code = "import runpy, sys; v = runpy.run_path('examples/open_sample.py')['viewer']; "
    code += "print(v.layers[0].name, 'torch' in sys.modules);v.close()"
    process = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert process.stdout.split() == ["horse", "False"]


def test_manifest_is_valid():
    manifest = npe2.PluginManifest.from_distribution("napari-deshadow")
    manifest.validate_imports()
    assert (
        manifest.contributions.menus["napari/layers/filter"][0].command == "napari-deshadow.remove"
    )
