"""The training stages, checkpoints and the run directory."""
