"""A class for each prior distribution."""
