"""Tests of fit, of heterogeneity and of pooling."""
