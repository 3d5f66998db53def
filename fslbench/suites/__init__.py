"""Suites: files that name many runs. Nothing here imports torch."""
