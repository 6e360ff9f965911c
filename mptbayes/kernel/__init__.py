"""Any tree's likelihood and its maximum in SIMD lanes, and all use of numba's private names."""
