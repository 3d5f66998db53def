"""Figures of stored runs, and the HTML report."""
