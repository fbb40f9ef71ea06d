"""The parts of `make gpu-check` that run on the card."""
