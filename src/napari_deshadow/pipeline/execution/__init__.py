"""Run the three stages over a stack: eagerly, lazily, as a series or in chunks."""
