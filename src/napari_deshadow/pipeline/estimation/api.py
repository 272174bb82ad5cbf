"""`estimate_correction`: choose the estimator."""

from napari_deshadow.core.options import RemovalOptions
from napari_deshadow.core.plane import Plane
from napari_deshadow.core.types import Progress, ignore_progress
from napari_deshadow.pipeline.correction import Correction
from napari_deshadow.pipeline.estimation.pages import estimate_page_correction
from napari_deshadow.pipeline.estimation.shadows import estimate_shadow_correction
from napari_deshadow.pipeline.predictor import Predictor
from napari_deshadow.pipeline.selection import Selection


def estimate_correction(
    plane: Plane,
    selection: Selection,
    options: RemovalOptions,
    predictor: Predictor,
    progress: Progress = ignore_progress,
) -> Correction:
    """Return the gain that removes the selected shadows or, in page mode, whitens the sheet."""
    if options.page:
        return estimate_page_correction(plane, options, predictor, progress)
    return estimate_shadow_correction(plane, selection, options, predictor, progress)
