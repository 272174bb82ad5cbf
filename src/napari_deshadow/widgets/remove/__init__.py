"""The "Remove shadows" widget. It draws an `Edit` and sends it commands."""
