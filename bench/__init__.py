"""gpukm beside its peers: `make bench` on the CPU, and `make gpu-check` on a card."""
