"""Readers of the ways that datasets lie on disk. Each returns None for a layout not its own."""
