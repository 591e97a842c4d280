"""What is certain of a value: its type, rank, sizes, dtype and device."""
