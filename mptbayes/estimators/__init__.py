"""The estimators, their fits, and how both are stored."""
