"""Timings of octseg beside plain PyTorch loops. Run `python -m benchmarks --help` in the checkout."""
