"""Preregistered analyses: a plan in TOML, and what running it yields."""
