import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scenes import make_scene, make_texture, save_image, write_pairs
from scipy import ndimage
from skimage.color import rgb2lab
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from napari_deshadow import evaluate
from napari_deshadow.cli.main import main
from napari_deshadow.core.errors import DatasetError
from napari_deshadow.evaluation import metrics

IMAGE, TARGET, MASK = make_scene()
NOISE = np.random.default_rng(0).integers(0, 256, (2, 40, 50, 3), np.uint8)


@pytest.fixture
def split(tmp_path):
    return write_pairs(tmp_path / "split", 3, ("shadow", "shadow_free", "mask"), (192, 256))


@pytest.mark.parametrize("pair", [(IMAGE, TARGET), NOISE, NOISE // 20])
def test_metrics_match_scikit_image(pair):
    assert metrics.compute_psnr(*pair) == pytest.approx(peak_signal_noise_ratio(*pair))
    assert metrics.compute_ssim(*pair) == pytest.approx(
        structural_similarity(*pair, channel_axis=-1), abs=2e-5
    )
    expected = np.abs(rgb2lab(pair[0]) - rgb2lab(pair[1])).sum(-1)
    np.testing.assert_allclose(metrics.compute_lab_error(*pair), expected, atol=2e-3)


def test_matlab_metrics_match_reference_formulas():
    def apply_window(values):
        return ndimage.gaussian_filter(values, 1.5, mode="nearest", radius=5)

    x, y, c1, c2 = IMAGE * 1.0, TARGET * 1.0, 2.55**2, 7.65**2
    mx, my = apply_window(x), apply_window(y)
    top = (2 * mx * my + c1) * (2 * (apply_window(x * y) - mx * my) + c2)
    bottom = (mx**2 + my**2 + c1) * (apply_window(x * x + y * y) - mx**2 - my**2 + c2)
    assert metrics.compute_ssim(IMAGE, TARGET, "matlab") == pytest.approx(
        (top / bottom).mean(), abs=1e-4
    )
    red, black = np.uint8([[[255, 0, 0]]]), np.zeros((1, 1, 3), np.uint8)
    assert metrics.compute_lab_error(red, black, "matlab").item() == pytest.approx(
        54.29 + 80.81 + 69.89, abs=0.05
    )


def test_edge_psnr_and_balanced_error_match_known_values():
    depth = np.maximum(ndimage.distance_transform_edt(MASK), ndimage.distance_transform_edt(~MASK))
    result = TARGET - np.where(depth <= 2.56, 10, 50).astype(np.uint8)[..., None]
    assert metrics.compute_edge_psnr(result, TARGET, MASK) == pytest.approx(20 * np.log10(25.5))
    assert (
        metrics.compute_balanced_error(*metrics.count_detection_errors(np.zeros_like(MASK), MASK))
        == 50
    )


def test_json_and_csv_follow_the_protocol(split, tmp_path, capsys):
    for directory in ("shadow", "shadow_free", "mask"):
        (split / directory / "p0.png").rename(split / directory / "=1+1.png")
    arguments = [
        split,
        "--results",
        split / "shadow",
        "--size",
        "native",
        "--json",
        "--csv",
        tmp_path / "s.csv",
    ]
    assert main(["evaluate", *map(str, arguments)]) == 0
    report, triplets = (
        json.loads(capsys.readouterr().out),
        [make_scene(seed=seed) for seed in range(3)],
    )
    zeroed = [peak_signal_noise_ratio(t * m[..., None], i * m[..., None]) for i, t, m in triplets]
    pooled = np.concatenate([np.abs(rgb2lab(i) - rgb2lab(t)).sum(-1)[m] for i, t, m in triplets])
    assert report["shadow"]["psnr"] == pytest.approx(np.mean(zeroed))
    assert report["shadow"]["lab_mae"] == pytest.approx(pooled.mean(), abs=1e-3)
    assert {"name", "masks", "confine"} <= set(report["protocol"])
    with (tmp_path / "s.csv").open(encoding="utf-8-sig") as file:
        assert [row["image"] for row in csv.DictReader(file)] == ["'=1+1.png", "p1.png", "p2.png"]


def test_model_is_scored_with_each_mask_source(split, tmp_path):
    for number in range(3):
        save_image(tmp_path / f"empty/p{number}.png", np.zeros_like(MASK))
    baseline = evaluate(split, results=split / "shadow")
    assert evaluate(split, masks=tmp_path / "empty")["shadow"] == baseline["shadow"]
    for masks, source in (
        (None, f"read from {split}"),
        ("pair", "computed"),
        ("detect", "detected"),
    ):
        report = evaluate(split, masks=masks)
        assert report["all"]["psnr"] > baseline["all"]["psnr"] + 10
        assert f"The model's masks were {source}" in report.format_table()
    assert report["balanced_error"] < 5


def test_empty_and_identical_regions_have_finite_scores(split):
    save_image(split / "mask/p0.png", np.zeros_like(MASK))
    report = evaluate(split, results=split / "shadow_free", size="native")
    assert report["shadow"] == {"psnr": 100, "ssim": pytest.approx(1), "lab_mae": 0, "lpips": None}
    for number in (1, 2):
        save_image(split / f"mask/p{number}.png", np.zeros_like(MASK))
    assert evaluate(split, results=split / "shadow")["shadow"]["psnr"] is None


def test_missing_and_mismatched_result_errors_list_files(split, tmp_path):
    save_image(tmp_path / "results/p0.png", make_texture(256, 256))
    with pytest.raises(DatasetError, match=r"no result for shadow/p1\.png, shadow/p2\.png"):
        evaluate(split, results=tmp_path / "results")
    for number in (1, 2):
        save_image(tmp_path / f"results/p{number}.png", make_texture(30, 40))
    with pytest.raises(DatasetError, match=r"(?s)^[^\n]*p1\.png is 40x30.*p2\.png"):
        evaluate(split, results=tmp_path / "results")
    (split / "shadow_free/p1.png").unlink()
    with pytest.raises(DatasetError, match=r"unpaired: shadow/p1\.png"):
        evaluate(split)


def test_mask_only_dataset_scores_detection(tmp_path):
    root = write_pairs(tmp_path, 2, ("photos", None, "masks"), (192, 256))
    save_image(root / "masks/p1.png", np.roll(MASK, 128, 1))
    report = evaluate(root)
    worst, best = report.worst_first()
    assert (worst.sample.name, report["all"]["psnr"]) == ("p1.png", None)
    assert best.balanced_error < 5 < 40 < worst.balanced_error
    assert "only detection is scored" in report.format_table()
    with pytest.raises(DatasetError, match="no shadow-free targets"):
        evaluate(root, results=root / "photos")


def test_shadow_free_dataset_scores_unwanted_changes(tmp_path):
    save_image(tmp_path / "a.png", TARGET)
    save_image(tmp_path / "b.png", IMAGE)
    changed, unchanged = evaluate(tmp_path).worst_first()
    assert changed.sample.name == "b.png"
    assert changed.psnr < 30 < 50 < unchanged.psnr


def test_missing_masks_and_resized_files_are_accepted_as_in_training(split):
    expected = evaluate(split, results=split / "shadow")["shadow"]["psnr"]
    (split / "mask/p0.png").unlink()
    save_image(split / "mask/p1.png", MASK[::2, ::2])
    save_image(split / "shadow_free/p2.png", make_scene(seed=2)[1].repeat(2, 0).repeat(2, 1))
    report = evaluate(split, results=split / "shadow")
    assert report["shadow"]["psnr"] == pytest.approx(expected, abs=0.1)
    assert "For 1 with no mask file" in report.format_table()
    save_image(split / "mask/p1.png", MASK.T)
    with pytest.raises(DatasetError, match=r"p1\.png is 192x256"):
        evaluate(split, results=split / "shadow")


def test_lpips_without_hub_extra_prints_install_hint(split, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert main(["evaluate", str(split), "--lpips"]) == 1
    assert "napari-deshadow[hub]" in capsys.readouterr().err


def test_lpips_matches_the_lpips_package():
    from huggingface_hub import try_to_load_from_cache
    from skimage import data

    from napari_deshadow.evaluation.lpips import BACKBONE, Lpips

    if not try_to_load_from_cache(BACKBONE, "model.safetensors"):
        pytest.skip("VGG-16 has not been downloaded")
    first = data.astronaut()[:128, 128:256]
    lpips = Lpips("cpu")
    # From lpips 0.1.4, LPIPS(net="vgg").
    assert [lpips(first, first // 2), lpips(first, first[::-1])] == pytest.approx(
        [0.117097, 0.642422], abs=1e-5
    )


def test_paper_experiments_write_tables_and_plots(pairs, tmp_path):
    script = Path(__file__).parents[2] / "experiments/paper/run.py"
    options = [str(pairs), "--out", str(tmp_path), "--steps", "2", "--size", "32"]
    names = ["comparison", "interference", "identity", "passes", "ablations"]
    code = f"import run, sys\nfor name in {names}:\n sys.argv = ['', name, *{options}]; run.main()"
    subprocess.run([sys.executable, "-c", code], cwd=script.parent, check=True)
    assert all((tmp_path / f"{name}.png").exists() for name in names)
    assert [len((tmp_path / f"{n}.md").read_text().splitlines()) - 2 for n in names] == [
        13,
        4,
        2,
        8,
        9,
    ]


@pytest.mark.parametrize("option", ["results", "masks", "regions"])
def test_missing_directory_error_names_path(split, option):
    with pytest.raises(DatasetError, match=r"no \w+ directory at .*typo"):
        evaluate(split, **{option: split / "typo"})
