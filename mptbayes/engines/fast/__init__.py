"""NUTS on a posterior density that is compiled once for all models."""
