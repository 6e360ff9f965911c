"""What computes a fit: the fast sampler, PyMC, and the maximisers."""
