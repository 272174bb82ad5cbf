"""Choosing a device, and the CUDA branches on a simulated one."""

import threading

import numpy as np
import pytest
import torch
from scenes import TINY, compute_psnr
from simulated_cuda import simulate_cuda

from napari_deshadow import detect_shadows, remove_shadows, train
from napari_deshadow.core.errors import DeviceError
from napari_deshadow.models import devices
from napari_deshadow.models.store import load_model
from napari_deshadow.pipeline import device_window, gains
from napari_deshadow.pipeline.estimation.windows import WindowPyramid
from napari_deshadow.training.distributed import open_distributed_context
from napari_deshadow.training.run_directory import RunDirectory

OLD_CARD = "CUDA error: no kernel image is available for execution on the device"


def test_simulated_cuda_enforces_device_semantics():
    with simulate_cuda():
        there = torch.ones(3).to("cuda") * 2
        assert (there.device.type, there.cpu().numpy().sum()) == ("cuda", 6)
        with pytest.raises(RuntimeError, match="same device"):
            there + torch.ones(3)
        with pytest.raises(TypeError):
            there.numpy()


def test_auto_never_selects_mps(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert (devices.select_device("auto").type, devices.select_device("mps").type) == ("cpu", "mps")


def test_auto_skips_unusable_cuda_device_and_logs_once(scene, caplog):
    with simulate_cuda(OLD_CARD):
        assert [remove_shadows(scene[0], scene[2]).device for _ in range(2)] == ["cpu"] * 2
        with pytest.raises(DeviceError, match="no kernel image"):
            remove_shadows(scene[0], scene[2], device="cuda")
    assert caplog.text.count("no kernel image") == 1


@pytest.mark.parametrize("zoom", [1, 3])
def test_removal_on_cuda_is_within_two_levels_of_the_cpu(scene, zoom):
    image, _, mask = (part.repeat(zoom, 0).repeat(zoom, 1) for part in scene)
    expected = remove_shadows(image, mask, device="cpu")
    with simulate_cuda() as card:
        result = remove_shadows(image, mask)
    assert result.device == "cuda"
    assert torch.float16 in card.convolutions
    assert np.abs(result.image.astype(int) - expected.image).max() <= 2


@pytest.mark.parametrize(
    ("dtype", "scale", "channels"), [(np.uint8, 1, slice(3)), (np.uint16, 257, slice(1))]
)
def test_large_window_is_resampled_on_the_device(scene, monkeypatch, dtype, scale, channels):
    image, _, mask = (part.repeat(3, 0).repeat(3, 1)[:-5, :-3] for part in scene)
    image = image[..., channels].astype(dtype) * dtype(scale)
    expected = remove_shadows(image, mask, device="cpu")
    monkeypatch.setattr(device_window, "MIN_PIXELS", 2**16)
    for owner, name in ((WindowPyramid, "from_plane"), (gains, "apply_growth")):
        monkeypatch.setattr(owner, name, lambda *_: pytest.fail("This step ran on the host."))
    with simulate_cuda():
        result = remove_shadows(image, mask)
    assert np.abs(result.image.astype(int) - expected.image).max() <= 2 * scale
    assert np.abs(result.soft_mask - expected.soft_mask).max() < 0.05
    assert np.array_equal(result.image[:, :100], image[:, :100])


def test_black_border_stays_black_on_cuda(scene):
    image, _, mask = (part.repeat(4, 0).repeat(4, 1) for part in scene)
    image[:, :450] = 0
    with simulate_cuda():
        assert not remove_shadows(image, mask).image[:, :450].any()


def test_simulated_cuda_detection_matches_cpu(scene):
    expected = detect_shadows(scene[0], device="cpu")
    with simulate_cuda() as card:
        assert np.mean(detect_shadows(scene[0], device="cuda") != expected) < 0.005
    assert len(card.convolutions) > 1


def test_training_on_cuda_stops_and_resumes(pairs, tmp_path):
    steps = {"imb_steps": 2, "idb_steps": 4, "edge_steps": 0, "detector_steps": 0}
    stops = iter([False] * 10)
    with simulate_cuda() as card:
        train(
            pairs,
            tmp_path / "run",
            preset="compact",
            recipe=TINY,
            should_stop=lambda: next(stops, True),
            **steps,
        )
        stopped = RunDirectory(tmp_path / "run").read_records()[-1]
        train(None, tmp_path / "run", resume=True)
    last = RunDirectory(tmp_path / "run").read_records()[-1]
    assert "after" not in stopped
    assert (last["stage"], last["step"]) == ("idb", 4)
    assert torch.bfloat16 in card.convolutions


@pytest.mark.parametrize("part", ["idb.stem", "edge.stem", "detector.blocks.0"])
def test_float16_overflow_is_retried_in_float32(scene, part):
    image, model, overflowed = scene[0].repeat(2, 0).repeat(2, 1), load_model(), []

    def inject_overflow(_, __, output):
        if torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
            overflowed.append(part)
            return output * torch.inf

    expected = remove_shadows(image, device="cpu")
    model.get_submodule(part).register_forward_hook(inject_overflow)
    with simulate_cuda():
        result = remove_shadows(image, model=model)
    assert overflowed
    assert np.mean(result.mask != expected.mask) < 0.005
    assert compute_psnr(result.image, expected.image) > 45


def test_inference_holds_device_lock(scene):
    free = []

    def try_acquire_lock():
        lock = devices.lock_device(torch.device("cuda:0"))
        free.append(lock.acquire(blocking=False))
        if free[-1]:
            lock.release()

    def probe_lock_from_thread(*_, **__):
        (thread := threading.Thread(target=try_acquire_lock)).start()
        thread.join()

    model = load_model()
    for network in (model, model.detector):
        network.register_forward_hook(probe_lock_from_thread)
    with simulate_cuda():
        remove_shadows(scene[0], model=model)
        detect_shadows(scene[0], model=model)
    probe_lock_from_thread()
    assert free == [False, False, False, True]


@pytest.mark.parametrize(("nccl", "backend"), [(True, "nccl"), (False, "gloo")])
def test_torchrun_falls_back_without_nccl(monkeypatch, nccl, backend):
    started = []
    for name, value in {"WORLD_SIZE": "2", "LOCAL_RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    for name, stand_in in {
        "is_nccl_available": lambda: nccl,
        "init_process_group": lambda chosen, **_: started.append(chosen),
        "get_rank": lambda: 0,
        "get_world_size": lambda: 2,
        "destroy_process_group": lambda: None,
    }.items():
        monkeypatch.setattr(torch.distributed, name, stand_in)
    with simulate_cuda(), open_distributed_context("auto") as context:
        assert (context.device.type, started) == ("cuda", [backend])
