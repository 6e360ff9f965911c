"""Questions about a design: its cells, claims about them, and its effects."""
