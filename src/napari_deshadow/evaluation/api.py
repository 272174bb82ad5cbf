"""`evaluate`: score a model, or a directory of results, on a dataset."""

from collections.abc import Callable
from typing import Any

from napari_deshadow.evaluation.report import Report
from napari_deshadow.evaluation.scoring import Evaluation, PathLike


def evaluate(
    dataset: PathLike, *, progress: Callable[[float], object] | None = None, **options: Any
) -> Report:
    """Score a model, or any method's results, on a dataset.

    Parameters
    ----------
    dataset : path
        A dataset in any layout that `train` takes, or one split. The test split is scored, or
        else the validation split, or else all samples. Photos with masks and no targets score
        only detection. Shadow-free images are their own targets.
    model : path, optional
        By default, the bundled model. The samples that it was trained on are excluded.
    results : path, optional
        A directory of results, named like the photos, to score instead of running a model.
    masks : path, "pair" or "detect", optional
        The model's input masks: those in a directory, Otsu's threshold on the pair, or none. By
        default, the dataset's masks, or "pair" where it has none.
    regions : path, optional
        A directory of masks that define the shadow and lit regions, instead of that default.
    size : int or "native"
        The side length at which images are scored; 256 by default. Edge PSNR needs "native".
    protocol : {"default", "matlab"}
        scikit-image's SSIM and D65 Lab, or MATLAB's 3-D SSIM and D50 Lab.
    lpips : bool
        Also compute LPIPS, which downloads VGG-16 on first use.
    strokes, confine, iterations, device
        As for `remove_shadows`.
    progress : callable, optional
        Receives the completed fraction after each image.

    Returns
    -------
    Report
        ``report[region][metric]`` is a mean score, for the regions "all", "shadow" and "lit" and
        the metrics "psnr", "ssim", "lab_mae" and "lpips". The other keys are "edge_psnr",
        "balanced_error", "images", "protocol" and "notes". ``report.worst_first()`` returns the
        scores of each image.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from skimage import data
    >>> from napari_deshadow import evaluate, write_photo
    >>> pairs = pathlib.Path(tempfile.mkdtemp())
    >>> for role in ("shadow", "shadow_free"):
    ...     (pairs / role).mkdir()
    >>> pixels = data.gravel()
    >>> _ = write_photo(pairs / "shadow_free/gravel.png", pixels)
    >>> pixels[150:350, 100:400] //= 2
    >>> _ = write_photo(pairs / "shadow/gravel.png", pixels)
    >>> baseline = evaluate(pairs, results=pairs / "shadow")
    >>> evaluate(pairs)["shadow"]["psnr"] > baseline["shadow"]["psnr"]
    True
    """
    return Evaluation(dataset, **options).score_samples(progress)
