"""Files, positions and edits. Knows nothing of torch."""
