"""Maximum likelihood, pooled or for each participant."""
