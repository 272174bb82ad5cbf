"""State a report's protocol in sentences."""

from typing import Any

_DATASET_NOTES = {
    "photos with masks": "The dataset has no targets, so only detection is scored.",
    "shadow-free images": "Each image is taken as shadow-free and is its own target, so the "
    "scores measure unwanted changes.",
}


def _format_mask_source(source: str) -> str:
    sources = {
        "pair": "computed from each photo and its target by Otsu's threshold",
        "detect": "detected by the model",
    }
    return sources.get(source, f"read from {source}")


def format_notes(protocol: dict[str, Any], image_count: int) -> list[str]:
    """Return what was scored, the source of the masks, and any overlap with training data."""
    size, model = protocol["size"], protocol.get("model")
    subject = "the bundled model" if model == "bundled" else f"the model {model}"
    notes = [
        f"Scored {subject if model else 'the results in ' + protocol['results']} on {image_count} "
        f"image{'s' * (image_count != 1)} of {protocol['targets']}, at "
        f"{'native size' if size == 'native' else f'{size}x{size}'}, with the metrics of "
        f"{'MATLAB' if protocol['name'] == 'matlab' else 'scikit-image'}."
    ]
    if kind := protocol.get("dataset"):
        notes.append(_DATASET_NOTES[kind])
    if model:
        prompt = "strokes" if protocol["strokes"] else "masks"
        scope = "only the masked shadows" if protocol["confine"] else "the whole frame"
        passes = f", in {protocol['iterations']} iterations" if protocol["iterations"] else ""
        notes.append(
            f"The model's {prompt} were {_format_mask_source(protocol['masks'])}. "
            f"It could change {scope}{passes}."
        )
    if kind != "shadow-free images":
        is_same = model and protocol["regions"] == protocol["masks"]
        source = "the same" if is_same else _format_mask_source(protocol["regions"])
        notes.append(f"The masks that define shadow and lit were {source}.")
    if count := protocol.get("missing_masks"):
        notes.append(f"For {count} with no mask file, they were {_format_mask_source('pair')}.")
    if protocol.get("trained_on") == "all":
        notes.append("The model was trained on ALL of these images, so the scores are too high.")
    elif count := protocol.get("trained_on"):
        notes.append(f"Excluded {count} more that the model was trained on.")
    for key, origin in (
        ("training_targets", "training targets of this model"),
        ("srd_training_targets", "training targets in SRD, on which the bundled model was trained"),
    ):
        if count := protocol.get(key):
            notes.append(
                f"{count} of the {image_count} targets are also {origin}. "
                "The scores overstate the quality on new scenes."
            )
    return notes
