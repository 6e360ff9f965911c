"""Bayes factors of claims about the population, from one fit's posterior."""
