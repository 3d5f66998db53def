"""Tasks, inputs, devices and weights: what passes between data and methods."""
