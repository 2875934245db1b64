"""How observations follow from the function."""
