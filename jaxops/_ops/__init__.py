"""The public ops, by family: argument validation, axis handling and calls of primitives."""
