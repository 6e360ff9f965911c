"""Tables that follow from a posterior."""
