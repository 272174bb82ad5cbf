"""Types, errors, limits and array helpers that every other package may import."""
