"""The per-file statuses of a batch."""

from dataclasses import dataclass, field
from pathlib import Path

from napari_deshadow.io.discovery import format_paths


@dataclass
class Outcome:
    """The inputs of a batch, by status."""

    done: list[Path] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)
    failed: dict[Path, str] = field(default_factory=dict)
    """Maps each input that failed to its error message."""
    ignored: list[Path] = field(default_factory=list)
    """Files in an input directory that are not images."""
    no_shadow: list[Path] = field(default_factory=list)
    """Inputs whose detected or given mask is empty."""
    no_sheet: list[Path] = field(default_factory=list)
    """Inputs that were not straightened, because no sheet of paper was detected."""
    replayed: list[Path] = field(default_factory=list)
    """Inputs that were processed with their marks from the viewer."""
    model_mismatches: dict[Path, str] = field(default_factory=dict)
    """Maps each input whose marks were made with another model to a message that names both."""

    def describe(self) -> str:
        """Return the summary that the command prints."""
        lines = [f"{len(self.done)} done, {len(self.skipped)} skipped, {len(self.failed)} failed."]
        if self.replayed:
            lines.append(f"Done with their saved marks: {format_paths(self.replayed)}.")
        for message in dict.fromkeys(self.model_mismatches.values()):
            paths = [path for path, text in self.model_mismatches.items() if text == message]
            lines.append(f"{format_paths(paths)}: {message}")
        for name, paths in (("shadow", self.no_shadow), ("sheet", self.no_sheet)):
            if paths:
                lines.append(f"No {name} found in {len(paths)}: {format_paths(paths, len(paths))}.")
        if self.ignored:
            lines.append(f"Ignored, as they are not images: {format_paths(self.ignored)}.")
        return "\n".join(lines)
