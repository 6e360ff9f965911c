"""A Bayesian model applied to a sample, and its draws."""
