"""Interprets the syntax of one iteration into a `torch.fx` graph. Runs none of it."""
