"""Summarize the records of a run's log for the user. Imports no torch."""

from itertools import pairwise

from napari_deshadow.training.run_directory import Record

STAGE_LABELS = {"imb": "IMB", "idb": "IDB", "edge": "Upsampler", "detector": "Detector"}
_SECONDS_PER_UNIT = {
    "years": 31_557_600,
    "weeks": 604_800,
    "days": 86_400,
    "hours": 3600,
    "minutes": 60,
}


def count_opposite_changes(records: list[Record]) -> tuple[int, int]:
    """Return how often the IDB's shadow and lit errors changed in opposite directions, of all.

    The paper calls this mutual interference.
    """
    validations = [
        x
        for x in records
        if x["stage"] == "idb" and None not in (x.get("shadow_error"), x.get("lit_error"))
    ]
    products = [
        (b["shadow_error"] - a["shadow_error"]) * (b["lit_error"] - a["lit_error"])
        for a, b in pairwise(validations)
    ]
    return sum(product < 0 for product in products), len(products)


def format_verdict(records: list[Record], use_instruction: str = "Pass it as --model") -> str:
    """Compare a finished run's model with its initial one, and recommend the next step.

    `use_instruction` tells the user how to select the new model.
    """
    changes, is_better = [], False
    for record in records:
        if "after" not in record or record["stage"] == "imb":
            continue
        before, after = record["before"], record["after"]
        if before is None:
            return (
                "The model was trained from scratch, so there is no old one to compare it with. "
                f"{use_instruction}, and evaluate it on other pairs."
            )
        if record["stage"] == "detector":  # its score is the negated error
            is_better |= after - before > max(0.2, -0.05 * before)
            change = f"its detection error went from {-before:.1f}% to {-after:.1f}%"
        else:
            is_better |= after - before > 0.1
            subject = "removal" if record["stage"] == "idb" else "upsampling"
            change = f"its {subject} went from {before:.2f} to {after:.2f} dB"
        if after < before:  # possible only with `keep_last`
            return (
                f"The new model is worse on the validation photos: {change}. "
                "Keep the old one, or train again with a lower learning rate."
            )
        changes.append(change)
    if not changes:
        return ""
    if is_better:
        return (
            f"The new model is better on the validation photos: {'; '.join(changes)}. "
            f"{use_instruction} for photos like these."
        )
    return (
        f"The new model is no better: {'; '.join(changes)}. "
        "Keep the old one, or add photos and train again for longer."
    )


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in _SECONDS_PER_UNIT.items():
        if seconds >= 1.5 * unit_seconds:
            return f"{seconds / unit_seconds:.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"


def format_record(record: Record) -> str:
    """Format a loss, validation or end-of-stage record as one line."""
    stage, step = STAGE_LABELS[record["stage"]], record["step"]
    if "loss" in record:
        line = f"{stage} step {step} ({record['progress']:.0%}): loss {record['loss']:.4f}"
        seconds = record["seconds_left"]
        return f"{line}, {format_duration(seconds)} left in this stage" if seconds else line
    metric, unit = ("balanced error", "%") if record["stage"] == "detector" else ("PSNR", " dB")
    if "score" in record:
        return f"{stage} step {step}: validation {metric} {abs(record['score']):.2f}{unit}"
    line = f"{stage} done: validation {metric} "
    if record["before"] is not None:
        line += f"{abs(record['before']):.2f}{unit} before, "
    line += f"{abs(record['after']):.2f}{unit} after"
    if record.get("moves"):
        line += (
            f"; shadow and lit error diverged in {record['opposed']} of {record['moves']} intervals"
        )
    return line
