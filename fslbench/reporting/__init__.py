"""Tables and the HTML report, from records alone. Nothing here imports torch."""
