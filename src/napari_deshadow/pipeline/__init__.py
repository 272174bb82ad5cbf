"""From an image to a result in three stages: select a mask, estimate a correction, apply it."""
