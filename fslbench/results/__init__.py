"""Records, their store and their statistics. Nothing here imports torch."""
