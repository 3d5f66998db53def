"""Benchmarks of fslbench itself. They are not part of the wheel."""
