"""The one process that imports torch."""
