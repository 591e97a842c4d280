"""The engine behind torchmend. docs/architecture.md maps it."""
