"""The paper's experiments at a small scale. Each writes NAME.md and NAME.png into --out.

python experiments/paper/run.py {comparison,interference,identity,passes,ablations} DATASET
"""

import argparse
from pathlib import Path

import matplotlib
import numpy as np
import torch
from matplotlib import pyplot as plt
from variants import ExperimentRunner

from napari_deshadow import remove_shadows
from napari_deshadow.datasets.augment import augment_crops
from napari_deshadow.datasets.augmentation_config import AugmentationConfig
from napari_deshadow.evaluation.metrics import compute_lab_error, compute_psnr, resize_image
from napari_deshadow.models.devices import select_device
from napari_deshadow.sample import shadowed_photo
from napari_deshadow.training.distributed import DistributedContext
from napari_deshadow.training.summaries import count_opposite_changes

PAIR = ("no IMB, K=2", "IMB/IDB, K=2")
SEEDS = (0, 1)
SCORES = ["PSNR", "Shadow error", "Lit error"]


def get_trained_model(runner, name, seed=0):
    return runner.train_variant(name, seed, evaluations=100 if name in PAIR else 1)


def score_variant(runner, name, seed=0, stage="idb"):
    result = runner.final.score_model(get_trained_model(runner, name, seed)[0], stage)
    return [result.score, result.errors["shadow_error"], result.errors["lit_error"]]


def plot_bars(rows):
    _, axes = plt.subplots(1, 2, figsize=(8, 1 + 0.3 * len(rows)), sharey=True, layout="tight")
    for axis, column in zip(axes, (2, 3), strict=True):
        axis.barh([row[0] for row in rows[::-1]], [row[column] for row in rows[::-1]])
        axis.set_xlabel(SCORES[column - 1])
    return [["Network", *SCORES], *rows]


def score_input(runner):
    images, targets, masks = map(np.concatenate, zip(*runner.final.resized_triplets, strict=True))
    error, masks = compute_lab_error(images, targets), masks > 0
    psnr = np.mean(
        [compute_psnr(image, target) for image, target, _ in runner.final.resized_triplets]
    )
    return [float(x) for x in (psnr, error[masks].mean(), error[~masks].mean())]


def run_comparison(runner):
    """The paper's three claims, with each seed. The IMB is scored against its own input."""
    rows = [["untouched input", *score_input(runner)]]
    for seed in SEEDS:
        names = (*PAIR[::-1], "concatenation", "IMB/IDB, K=1", "IMB/IDB, K=4")
        rows += [[f"{name}, seed {seed}", *score_variant(runner, name, seed)] for name in names]
        rows.append([f"IMB alone, seed {seed}", *score_variant(runner, PAIR[1], seed, "imb")])
    return plot_bars(sorted(rows))


def run_ablations(runner):
    rows = [[f"{PAIR[1]}, seed {seed}", *score_variant(runner, PAIR[1], seed)] for seed in SEEDS]
    rows.append(["no IMB", *score_variant(runner, PAIR[0])])
    names = ["addition", "concatenation", "no soft mask"]
    names += [f"{site} SAB alone" for site in ("first", "third", "last")]
    return plot_bars(rows + [[name, *score_variant(runner, name)] for name in names])


def run_interference(runner):
    _, axes = plt.subplots(1, 2, figsize=(8, 3), sharey=True, layout="tight")
    rows = [["Network", "Seed", "Opposite moves", "Of"]]
    for axis, name in zip(axes, PAIR, strict=True):
        axis.set(title=name, xlabel="step", ylabel="Lab error")
        for seed in SEEDS:
            _, log = get_trained_model(runner, name, seed)
            rows.append([name, seed, *count_opposite_changes(log)])
            for region, color in (("shadow", "C3"), ("lit", "C2")):
                points = np.array([(r["step"], r[f"{region}_error"]) for r in log])
                axis.plot(*points.T, color, alpha=1 - seed / 2, label=f"{region}, seed {seed}")
    axes[0].legend()
    return rows


def flatten_tensors(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def estimate_weight_information(runner, submodule, start, compute_lit_loss, batches=12):
    """n/T * sum_t ((w - w0) . g_t)^2, over T batches' gradients of the loss in lit regions.

    This is Wang et al.'s estimate of (w - w0)' F (w - w0), with the initial weights as the prior.
    """
    displacement, products = flatten_tensors(submodule.parameters()) - start, []
    for _, shards in zip(
        range(batches),
        runner.data.iterate_batches("idb", runner.size, 10**6, runner.context),
        strict=False,
    ):
        loss = compute_lit_loss(
            augment_crops(shards[0], AugmentationConfig(), runner.context.device)
        )
        gradient = flatten_tensors(torch.autograd.grad(loss, [*submodule.parameters()]))
        products.append(float(displacement @ gradient))
    return len(runner.data.training[0]) * float(np.mean(np.square(products)))


def run_identity(runner):
    """The same backbone learns to restore (IDB stage) or to reproduce (IMB stage)."""
    _, axes = plt.subplots(1, 2, figsize=(8, 3), layout="tight")
    rows = [["Task", "Lit error", "IIW at the end", "Mean IIW"]]
    for task, name, stage in (
        ("restoration", PAIR[0], "idb"),
        ("identical mapping", PAIR[1], "imb"),
    ):
        model, log = runner.build_model(name, 0).to(runner.context.device), []
        submodule = model.get_submodule(stage)
        start = flatten_tensors(submodule.parameters())

        def compute_lit_loss(batch, model=model, stage=stage):
            if stage == "imb":
                return ((model.imb(batch.image) - batch.image).abs() * (1 - batch.true_mask)).mean()
            result = model(batch.image, batch.mask)[-1].image
            return ((result - batch.target).abs() * (1 - batch.true_mask)).mean()

        for step in runner.iterate_checkpoints(model, stage, 0, 10):
            error = runner.final.score_model(model, stage).errors["lit_error"]
            log.append(
                (
                    step,
                    error,
                    estimate_weight_information(runner, submodule, start, compute_lit_loss),
                )
            )
        steps, errors, information = np.array(log).T
        rows.append([task, errors[-1], information[-1], information.mean()])
        axes[0].plot(steps, errors, label=task)
        axes[1].semilogy(steps, information)
    axes[0].set(xlabel="step", ylabel="Lab error in lit regions")
    axes[1].set(xlabel="step", ylabel="information in the weights")
    axes[0].legend()
    return rows


def run_passes(runner):
    """One network is trained for each number of passes. The maps are of the sample image."""
    figure = plt.figure(figsize=(10, 4), layout="tight")
    grid = figure.add_gridspec(2, 6)
    curves = figure.add_subplot(
        grid[:, :2], xlabel="passes", ylabel="Lab error", xticks=range(1, 5)
    )
    image, target, mask = (resize_image(submodule, runner.size) for submodule in shadowed_photo())
    rows = [["Network", *SCORES]]
    for line, (family, style) in enumerate((("no IMB", "s--"), ("IMB/IDB", "o-"))):
        for count in range(1, 5):
            name = f"{family}, K={count}"
            rows.append([name, *score_variant(runner, name)])
            result = remove_shadows(
                image, mask, confine=False, model=get_trained_model(runner, name)[0]
            ).image
            axis = figure.add_subplot(grid[line, count + 1], xticks=[], yticks=[])
            axis.imshow(compute_lab_error(result, target), cmap="inferno", vmin=0, vmax=70)
            axis.set_title(name, fontsize=9)
        for column, color, region in ((2, "C3", "shadow"), (3, "C2", "lit")):
            errors = [row[column] for row in rows[-4:]]
            curves.plot(range(1, 5), errors, style, color=color, label=f"{family}, {region}")
    curves.legend(fontsize=8)
    return rows


def main():
    experiments = {
        f.__name__.removeprefix("run_"): f
        for f in (run_comparison, run_interference, run_identity, run_passes, run_ablations)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/paper"))
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    matplotlib.use("agg")
    context = DistributedContext(select_device(options.device))
    runner = ExperimentRunner(options.dataset, options.out, options.steps, options.size, context)
    header, *rows = experiments[options.experiment](runner)
    cells = [[f"{c:.2f}" if isinstance(c, float) else str(c) for c in row] for row in rows]
    table = "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *cells))
    (options.out / f"{options.experiment}.md").write_text(table)
    plt.savefig(options.out / f"{options.experiment}.png", dpi=90)
    print(table)


if __name__ == "__main__":
    main()
