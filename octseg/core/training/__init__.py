"""The training loop, the training step and their setup."""
