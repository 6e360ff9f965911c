"""How responses follow from a row's parameters."""
