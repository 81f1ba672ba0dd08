"""The algebra of named sizes: formulas, and the conditions on them."""
