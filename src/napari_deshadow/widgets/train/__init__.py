"""The "Train shadow model" widget."""
