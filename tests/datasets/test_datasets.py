import unicodedata

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from scenes import compute_psnr, make_scene, make_texture, save_image, write_pairs

from napari_deshadow.core.errors import DatasetError
from napari_deshadow.datasets import loading
from napari_deshadow.datasets.augment import augment_crops
from napari_deshadow.datasets.augmentation_config import AugmentationConfig
from napari_deshadow.datasets.crops import CropSampler, SamplePool, load_device_dataset
from napari_deshadow.datasets.inspection import validate_dataset
from napari_deshadow.datasets.layouts import find_dataset
from napari_deshadow.datasets.loading import CachedLoader, load_sample
from napari_deshadow.datasets.pairs import compute_pair_mask, fit_colors


def find_training_samples(root):
    return find_dataset(root).splits["train"]


@pytest.mark.parametrize(
    ("directories", "layout"),
    [
        (("train_A", "train_C", "train_B"), "ISTD"),
        (("train_A", "train_C_fixed_ours", "train_B"), "ISTD+"),
        (("shadow", "shadow_free", None), "SRD"),
        (("Input", "GT", "Masks"), "home-made"),
        (("images", "clean", "mask"), "home-made"),
    ],
)
def test_layout_is_detected_at_root_and_at_split(tmp_path, directories, layout):
    write_pairs(tmp_path / "train", 3, directories)
    write_pairs(tmp_path / "test", 2, [f and f.replace("train", "test") for f in directories])
    dataset = find_dataset(tmp_path)
    assert dataset.layout == layout
    assert {name: len(split) for name, split in dataset.splits.items()} == {"train": 3, "test": 2}
    assert find_training_samples(tmp_path / "train") == dataset.splits["train"]
    assert list(find_dataset(tmp_path / "test").splits) == ["test"]
    assert all(bool(sample.mask) == bool(directories[2]) for sample in dataset.splits["train"])


def test_istd_plus_targets_are_preferred_and_reported(tmp_path):
    for targets in ("train_C", "train_C_fixed_official"):
        write_pairs(tmp_path, 2, ("train_A", targets, "train_B"))
    dataset = find_dataset(tmp_path)
    assert all(
        s.is_color_fitted and s.target.parent.name.endswith("official")
        for s in dataset.splits["train"]
    )
    assert "ISTD+ targets" in dataset.format_summary()


def test_irregular_file_names_and_formats_load_identical_samples(tmp_path):
    clean = write_pairs(tmp_path / "clean", 4, ("shadow", "target", "mask"))
    irregular, rotated_exif = tmp_path / "messy", Image.Exif()
    rotated_exif[274] = 6
    names = [
        ("a é.PNG", "A É_free.png"),
        ("b.JPG.png", "b_no_shadow.bmp"),
        ("c.tif", "C.png"),
        ("d.1.png", "d.1.png"),
    ]
    for number, (first, second) in enumerate(names):
        image, target, mask = make_scene(48, 64, number)
        save_image(irregular / "shadow" / first, image)
        stored = (np.rot90(target), {"exif": rotated_exif}) if number == 3 else (target, {})
        save_image(
            irregular / "target" / unicodedata.normalize("NFD", second), stored[0], **stored[1]
        )
        mask_image = Image.fromarray(mask * np.uint8(255 if number else 1)).convert(
            ["L", "RGB", "P", "1"][number]
        )
        (irregular / "mask").mkdir(exist_ok=True)
        mask_image.save((irregular / "mask" / first).with_suffix(".png"))
    for name in (".DS_Store", "._b.jpg", "Thumbs.db"):
        (irregular / "shadow" / name).write_bytes(b"junk")
    assert not find_dataset(irregular).unpaired
    for actual, expected in zip(
        find_training_samples(irregular), find_training_samples(clean), strict=True
    ):
        assert all(map(np.array_equal, load_sample(actual), load_sample(expected)))


def test_ambiguous_pairing_error_lists_files(pairs):
    save_image(pairs / "shadow_free/p1.jpg", make_texture(48, 64))
    with pytest.raises(DatasetError, match=r"p1\.jpg.*p1\.png"):
        find_dataset(pairs)
    (pairs / "gt").mkdir()
    with pytest.raises(DatasetError, match=r"gt.*shadow_free"):
        find_dataset(pairs)


def test_shadow_photos_without_targets_are_rejected(tmp_path):
    for name, directories in {"a": ("shadow", None, None), "b": ("monday", "target", None)}.items():
        with pytest.raises(DatasetError, match=directories[0]):
            find_dataset(write_pairs(tmp_path / name, 2, directories))


def test_validation_reports_unpaired_unreadable_and_misaligned_files(tmp_path):
    root = write_pairs(tmp_path, size=(128, 160))
    (root / "shadow_free/p0.png").unlink()
    (root / "shadow/p1.png").write_bytes(b"broken")
    save_image(root / "shadow_free/p2.png", make_texture(160, 128))
    save_image(root / "shadow_free/p3.png", np.roll(make_texture(128, 160, 3), 3, 1))
    assert "p0.png" in find_dataset(root).format_summary()
    inspection = validate_dataset(find_training_samples(root), load_sample)
    assert [
        "p1.png" in inspection.errors[0],
        "p2.png" in inspection.errors[1],
        len(inspection.errors),
    ] == [True, True, 2]
    assert [path.name for path in inspection.misaligned] == ["p3.png"]


def test_mask_and_color_fit_are_derived_from_pair():
    image, target, mask = make_scene()
    assert np.mean(compute_pair_mask(image, target) != mask) < 0.01
    brighter = (target * (1.1, 1.05, 1.15) + 3).astype(np.uint8)
    assert not compute_pair_mask(target, brighter).any()
    assert compute_psnr(fit_colors(image, brighter, mask), target) > 45


def test_loader_cache_respects_byte_limit(pairs, monkeypatch):
    monkeypatch.setattr(loading, "CACHE_BYTES", 2 * 7 * 48 * 64)
    load = CachedLoader()
    assert [load(sample) is load(sample) for sample in find_training_samples(pairs)] == [
        True
    ] * 2 + [False] * 4


def test_batches_are_deterministic_and_shadows_only_darken(pairs):
    augmentation = AugmentationConfig(
        synthetic_fraction=0.5,
        distractor_probability=0.5,
        color_jitter_probability=1,
        mask_noise_probability=0.5,
        stroke_probability=1,
        max_zoom=0.5,
    )
    sampler = CropSampler(
        CachedLoader(),
        SamplePool([find_training_samples(pairs)]),
        SamplePool([find_training_samples(pairs)]),
        augmentation,
    )
    first, same, other = (
        augment_crops(sampler.draw_crops(8, 64, [s]), augmentation, torch.device("cpu"))
        for s in (1, 1, 2)
    )
    assert all(map(torch.equal, first[:-1], same[:-1]))
    assert not torch.equal(first.image, other.image)
    assert all(0 <= tensor.min() <= tensor.max() <= 1 for tensor in first[:-1])
    assert (first.image - first.target).mean(1).max() < 0.04
    assert first.strokes.any()
    assert not (first.strokes > first.true_mask).any()


def test_device_dataset_yields_same_crops_without_loading(pairs):
    samples, cpu = find_training_samples(pairs), torch.device("cpu")
    settings = (
        SamplePool([samples]),
        SamplePool([samples]),
        AugmentationConfig(synthetic_fraction=0.5, max_zoom=0.5),
    )
    size = 6 * 7 * 48 * 64
    assert load_device_dataset(samples, CachedLoader(), cpu, size - 1) is None
    device_crops = CropSampler(
        None, *settings, device_dataset=load_device_dataset(samples, CachedLoader(), cpu, size)
    ).draw_crops(16, 32, [1])
    host_crops = CropSampler(CachedLoader(), *settings).draw_crops(16, 32, [1])
    assert device_crops[1:] == host_crops[1:]
    assert (device_crops.pixels.float() - host_crops.pixels).abs().mean((2, 3)).max() < 4


def test_shaded_object_is_masked_and_has_small_gain(pairs):
    crops = CropSampler(
        CachedLoader(),
        SamplePool([find_training_samples(pairs)]),
        SamplePool([]),
        AugmentationConfig(),
    ).draw_crops(16, 64, [1])
    baseline, augmented = (
        augment_crops(crops, augmentation, torch.device("cpu"))
        for augmentation in (AugmentationConfig(), AugmentationConfig(shaded_object_probability=1))
    )
    added = augmented.true_mask > baseline.true_mask
    assert added.float().mean() > 0.03
    assert 0.5 < (augmented.image / augmented.target).mean(1, True)[added].median() < 0.8


def test_speckle_augmentation_casts_small_shadows(pairs):
    augmentation = AugmentationConfig(synthetic_fraction=1, speckle_probability=1)
    crops = CropSampler(
        CachedLoader(), SamplePool([]), SamplePool([find_training_samples(pairs)]), augmentation
    ).draw_crops(8, 256, [1])
    batch = augment_crops(crops, augmentation, torch.device("cpu"))
    masks = batch.true_mask[:, 0].byte().numpy()
    widths = np.concatenate([cv2.connectedComponentsWithStats(m)[2][1:, 2] for m in masks])
    assert len(widths) > 20
    assert 6 < np.median(widths) < 30
    assert (batch.image / batch.target).mean(1, True)[batch.true_mask > 0].median() < 0.8


@pytest.mark.parametrize("setting_name", ["occlusion_probability", "stain_probability"])
def test_occluders_and_stains_are_in_target_and_not_in_mask(pairs, setting_name):
    crops = CropSampler(
        CachedLoader(),
        SamplePool([find_training_samples(pairs)]),
        SamplePool([]),
        AugmentationConfig(),
    ).draw_crops(16, 64, [1])
    baseline, augmented = (
        augment_crops(crops, augmentation, torch.device("cpu"))
        for augmentation in (AugmentationConfig(), AugmentationConfig(**{setting_name: 1}))
    )
    assert (augmented.target - baseline.target).abs().max() > 0.2
    assert not (augmented.true_mask > baseline.true_mask).any()
    assert (augmented.true_mask.sum((1, 2, 3)) > 0.4 * baseline.true_mask.sum((1, 2, 3))).all()
    ratio = (augmented.image / augmented.target.clamp(min=1e-3)).mean(1, keepdim=True)
    assert (ratio[augmented.true_mask == 0] > 0.65).float().mean() > 0.995
    assert (ratio[augmented.true_mask == 1] < 0.85).float().mean() > 0.98


def test_flat_pair_directory_and_unmatched_masks_are_rejected(tmp_path, pairs):
    for name in ("a.png", "a_free.png"):
        save_image(tmp_path / "flat" / name, make_texture(48, 64))
    with pytest.raises(DatasetError, match=r"pairs in one directory.*a_free"):
        find_dataset(tmp_path / "flat")
    save_image(pairs / "mask/p0_seg.png", make_texture(48, 64))
    with pytest.raises(DatasetError, match="p0_seg"):
        find_dataset(pairs)
