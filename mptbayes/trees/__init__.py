"""Processing trees: equations, restrictions, structure and the compiled form."""
