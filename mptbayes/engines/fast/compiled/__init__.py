"""The log posterior density and its gradient, in numba. Any change here compiles them anew."""
