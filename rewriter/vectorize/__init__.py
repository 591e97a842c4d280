"""Loop nest to FX graph to batched graph to source."""
