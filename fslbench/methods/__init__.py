"""The contract that the authors of methods and pretrainings read."""
