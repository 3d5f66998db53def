"""Errors, progress, files, the cache and its hashes."""
