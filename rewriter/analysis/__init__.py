"""What the source shows, on the standard `ast`. Runs nothing, and never imports torch."""
