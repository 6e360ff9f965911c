"""Figures from plain tables and arrays, in matplotlib."""
