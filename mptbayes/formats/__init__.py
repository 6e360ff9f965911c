"""The files that MPT researchers have: models, restrictions and tables."""
