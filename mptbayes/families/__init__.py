"""A class for each Bayesian family: a population with its priors."""
