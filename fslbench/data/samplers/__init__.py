"""Samplers: the ways in which scored episodes are drawn."""
