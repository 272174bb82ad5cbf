"""The estimate stage: from a selection to low-resolution gain patches."""
