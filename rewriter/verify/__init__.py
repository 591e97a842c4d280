"""Runs a rewrite against the code that it replaces."""
