"""Ways to work through many runs."""
