from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional as F

from napari_deshadow import detect_shadows, remove_shadows
from napari_deshadow.core.errors import DeviceError, ModelError
from napari_deshadow.models import store
from napari_deshadow.models.backbone import Backbone
from napari_deshadow.models.branches import IDB, IMB, SAB
from napari_deshadow.models.config import PRESETS, BranchConfig
from napari_deshadow.models.model import Model
from napari_deshadow.models.upsampler import UPSAMPLERS

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
FORMAT_1 = Path(__file__).parents[1] / "fixtures/format_1"
NARROW = BranchConfig(widths=(8, 8, 8), blocks=1)
SMALL_PAPER = replace(PRESETS["paper"], imb=NARROW, idb=NARROW, detector=False)


def make_inputs():
    return torch.rand(1, 3, 32, 32), torch.rand(1, 1, 32, 32).round()


def test_paper_backbone_has_published_parameter_count():
    assert sum(p.numel() for p in Backbone(BranchConfig(), inputs=4).parameters()) == 10_774_595


@pytest.mark.parametrize("preset", PRESETS)
def test_both_presets_are_the_same_classes_and_run_the_imb_once(preset):
    model, calls = Model(PRESETS[preset]), []
    assert isinstance(model.imb, IMB) and isinstance(model.idb, IDB)
    assert [type(sab) for sab in model.idb.sabs.values()] == [SAB] * 3
    model.imb.stem.register_forward_hook(lambda *_: calls.append("imb"))
    model.idb.body.register_forward_hook(lambda *_: calls.append("idb"))
    estimates = model(*make_inputs(), passes=3)
    assert calls == ["imb", "idb", "idb", "idb"]
    estimates[-1].image.sum().backward()
    assert all(p.grad is None for p in model.imb.parameters())
    assert all(p.grad is not None for p in model.idb.parameters())


def test_passes_share_their_weights():
    one, four = (Model(replace(SMALL_PAPER, passes=count)) for count in (1, 4))
    four.load_state_dict(one.state_dict())
    batch = make_inputs()
    first, *_, last = four(*batch)
    assert torch.equal(first.image, one(*batch)[0].image)
    assert not torch.equal(first.image, last.image)


@pytest.mark.parametrize("kernel", [1, 3])
def test_sab_matches_paper_formula(kernel):
    sab, imb, idb = SAB(4, 4, kernel), torch.randn(2, 4, 9, 7), torch.randn(2, 4, 9, 7)
    w, w_hat = torch.sigmoid(sab.weigh(idb)).chunk(2, 1)
    soft = torch.cat([w, w_hat], 1).mean(1, keepdim=True)
    weight = torch.cat(
        [sab.aggregate.weight, sab.aggregate_mask.weight.view(4, 1, kernel, kernel)], 1
    )
    expected = F.conv2d(
        torch.cat([w * imb, w_hat * idb, soft], 1), weight, sab.aggregate.bias, padding=kernel // 2
    )
    torch.testing.assert_close(sab(imb, idb), (expected, soft))


@pytest.mark.parametrize("name", UPSAMPLERS)
def test_untrained_upsampler_is_bilinear(name):
    image, gain = torch.rand(1, 3, 32, 32), torch.rand(1, 3, 16, 16)
    expected = F.interpolate(gain, 32, mode="bilinear")
    torch.testing.assert_close(UPSAMPLERS[name]()(image, gain), expected)


def test_trained_upsampler_leaves_zero_gain_unchanged():
    image, gain = torch.rand(1, 3, 32, 32), torch.rand(1, 3, 16, 16)
    trained, gain[..., :8] = store.load_model().edge, 0
    change = trained(image, gain) - F.interpolate(gain, 32, mode="bilinear")
    assert change[..., 20:].abs().mean() > 1e-3
    assert not change[..., :10].any()  # the gain's 7x7 mean is zero in the first 5 columns


@pytest.mark.parametrize(
    ("name", "expected_message"), [("cuda", "no CUDA device"), ("gpu", "Unknown device")]
)
def test_missing_device_error_names_device(monkeypatch, scene, name, expected_message):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(DeviceError, match=expected_message):
        remove_shadows(scene[0], scene[2], device=name)


@needs_cuda
@pytest.mark.parametrize("zoom", [1, 4, 13])
def test_cuda_is_within_two_levels_of_the_cpu(scene, zoom):
    image, _, mask = (part.repeat(zoom, 0).repeat(zoom, 1) for part in scene)
    cpu, cuda = (remove_shadows(image, mask, device=device) for device in ("cpu", "cuda"))
    assert cuda.device == "cuda"
    assert np.abs(cpu.image.astype(int) - cuda.image).max() <= 2


@needs_cuda
def test_cuda_detection_matches_cpu(scene):
    assert (
        np.mean(detect_shadows(scene[0], device="cpu") != detect_shadows(scene[0], device="cuda"))
        < 0.005
    )


def test_model_file_round_trips_config(tmp_path):
    model = Model(SMALL_PAPER)
    store.save_model(model, tmp_path / "m.safetensors")
    loaded = store.load_model(tmp_path / "m.safetensors")
    assert loaded.config == SMALL_PAPER
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_replaced_model_file_is_reloaded(tmp_path):
    path, cpu = tmp_path / "m.safetensors", torch.device("cpu")
    for config in (SMALL_PAPER, replace(SMALL_PAPER, sites=("last",))):
        store.save_model(Model(config), path)
        assert store.load_cached_model(path, cpu).config == config


def test_invalid_model_file_error_names_cause(tmp_path):
    weights, ours = {"w": torch.ones(1)}, {"format": "napari-deshadow model"}
    (tmp_path / "short").write_bytes(store.BUNDLED.read_bytes()[:200_000])
    torch.save(weights, tmp_path / "pickle")
    save_file(weights, tmp_path / "foreign")
    save_file(weights, tmp_path / "newer", ours | {"format_version": "99"})
    save_file(weights, tmp_path / "hollow", ours | {"format_version": "1"})
    expected = {
        "short": "cut short",
        "pickle": "not a model",
        "foreign": "not a napari-deshadow",
        "newer": "Upgrade",
        "hollow": "damaged",
        "absent": "no model file",
    }
    for name, expected_message in expected.items():
        with pytest.raises(ModelError, match=expected_message):
            store.load_model(tmp_path / name)


@pytest.mark.parametrize("where", [0.3, 0.999])
def test_checksum_detects_flipped_bit(tmp_path, where):
    store.save_model(Model(SMALL_PAPER), path := tmp_path / "m.safetensors")
    data = bytearray(path.read_bytes())
    data[int(where * len(data))] ^= 1
    path.write_bytes(data)
    with pytest.raises(ModelError, match="damaged"):
        store.load_model(path)


@pytest.mark.parametrize("kind", ["model", "checkpoint"])
@pytest.mark.parametrize("fraction", [0.5, 0.02])
def test_format_1_file_with_trailing_zeros_is_rejected(tmp_path, kind, fraction):
    data = (FORMAT_1 / f"run/{kind}.safetensors").read_bytes()
    whole = int(len(data) * (1 - fraction))
    (tmp_path / "cut").write_bytes(data[:whole].ljust(len(data), b"\0"))
    with pytest.raises(ModelError, match="damaged"):
        store.read_tensors(tmp_path / "cut", kind)


def test_saved_bundled_model_is_self_contained(tmp_path, monkeypatch, scene):
    store.save_model(store.load_model(), tmp_path / "m.safetensors")
    expected = remove_shadows(scene[0]).image
    monkeypatch.setattr(store, "BUNDLED_ENCODER", tmp_path / "gone")
    assert np.array_equal(
        remove_shadows(scene[0], model=tmp_path / "m.safetensors").image, expected
    )


def test_copy_of_the_bundled_file_loads_with_the_bundled_encoder(tmp_path):
    (path := tmp_path / "copy.safetensors").write_bytes(store.BUNDLED.read_bytes())
    torch.testing.assert_close(store.load_model(path).state_dict(), store.load_model().state_dict())


def test_bundled_weights_meet_size_limit_and_have_model_card():
    assert (
        sum(path.stat().st_size for path in store.BUNDLED.parents[2].rglob("*.safetensors")) < 58e6
    )
    assert "SRD" in store.BUNDLED.with_name("MODEL_CARD.md").read_text("utf-8")
