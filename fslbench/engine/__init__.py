"""Trains, embeds, scores and probes."""
