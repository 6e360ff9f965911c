"""Many simulated experiments: running, storing and summarising them."""
