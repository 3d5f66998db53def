"""Suites of runs, and the ways to work through them."""
