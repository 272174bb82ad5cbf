"""One photo's marks, selection, adjustments and undo, and a directory's queue. No Qt."""
