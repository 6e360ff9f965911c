"""Integrate over each participant's effects, for marginal likelihoods and cross-validation."""
