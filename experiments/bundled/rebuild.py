"""Rebuild the bundled model, on a CPU or a GPU. Run the same command again to resume.

    python experiments/bundled/rebuild.py DATA --out runs/bundled --minutes 20 [--install]

DATA is the output of collect.py. The result is OUT/model.safetensors. With --steps, several
processes share the work: a stage compiles, then waits for its banks and the stages before it.
"""

import argparse
import multiprocessing
from dataclasses import asdict
from pathlib import Path

import cv2
import pretrained
import torch
from banks import BankBuilder
from monitoring import load_validation_sets
from stages import RENDER_COUNT, STAGES
from storage import load_bank, load_stage, wait_for_file
from trainer import StageTrainer

from napari_deshadow.models import store
from napari_deshadow.models.devices import select_device
from napari_deshadow.models.model import Model

BANKS = [x.removeprefix("build_") for x in vars(BankBuilder) if x.startswith("build_")]
STEPS = [*BANKS, *STAGES, "assemble"]


def install_model(model: Model) -> None:
    """Replace the package's weights. The frozen encoder keeps its own file."""
    tensors = store.collect_tensors(model, torch.float16)
    tensors = {name: x for name, x in tensors.items() if not name.startswith("encoder.")}
    store.write_tensors(store.BUNDLED, "model", tensors, config=asdict(model.config))


def run_stage(name: str, model: Model, data: Path, output: Path, seconds: float) -> None:
    trainer, device = StageTrainer(name, model), model.calibration.device
    if trainer.on_cuda:
        trainer.compile_step()
    bank_paths = [wait_for_file(output / f"{bank}.npy") for bank in trainer.list_banks()]
    sets = load_validation_sets(data / "validation", device)
    for earlier in list(STAGES)[: list(STAGES).index(name)]:
        trainer.load_weights(wait_for_file(output / f"{earlier}.safetensors"))
    banks = {path.stem: load_bank(path, device) for path in bank_paths}
    trainer.train_stage(banks, sets, output / f"{name}.safetensors", seconds)


def assemble_model(model: Model, output: Path, logit_bias: float) -> None:
    for name in STAGES:
        load_stage(model, wait_for_file(output / f"{name}.safetensors"))
    model.detector.head[0].bias += logit_bias / 2  # the detector doubles its head's output
    store.save_model(model, output / "model.safetensors", torch.float16)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=20, help="of training, for all stages")
    parser.add_argument("--renders", type=int, default=RENDER_COUNT, help="scenes to ray-trace")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--from", dest="start", help="the starting model; default: the bundled one")
    parser.add_argument("--upgrade", action="store_true", help="widen it, as stages.py says")
    parser.add_argument("--bias", type=float, default=0, help="added to the detector's logits")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--install", action="store_true", help="replace the package's weights")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    data, output = options.data, options.out
    output.mkdir(parents=True, exist_ok=True)
    torch.backends.cuda.matmul.allow_tf32 = True

    def load_starting_model() -> Model:
        model = store.load_model(options.start)
        model = pretrained.upgrade_model(model) if options.upgrade else model
        torch.seed()
        return model.move_to_device(select_device(options.device)).requires_grad_(False)

    if banks := [name for name in options.steps if name in BANKS]:
        cv2.setNumThreads(0)  # OpenCV's thread pool does not survive a fork
        with multiprocessing.get_context("fork").Pool() as pool:
            builder = BankBuilder(data, output, load_starting_model(), pool, options.renders)
            for name in banks:
                builder.ensure_bank(name)
                torch.cuda.empty_cache()
    for name, stage in STAGES.items():
        if name in options.steps and not (output / f"{name}.safetensors").exists():
            seconds = 60 * options.minutes * stage.time_fraction
            run_stage(name, load_starting_model(), data, output, seconds)
            torch.cuda.empty_cache()
    if "assemble" in options.steps:
        assemble_model(model := load_starting_model(), output, options.bias)
        if options.install:
            install_model(model)


if __name__ == "__main__":
    main()
