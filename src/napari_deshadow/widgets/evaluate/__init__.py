"""The "Evaluate shadow model" widget."""
