"""Builds the graph that does all trips at once, with one rule for each operator."""
