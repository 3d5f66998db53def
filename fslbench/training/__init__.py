"""The one training loop, and the stages that methods describe to it."""
