"""Figures, exported tables and the HTML page, from plain tables."""
