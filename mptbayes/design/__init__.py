"""Predictors: from formulas and a table to the columns that add to probit values."""
