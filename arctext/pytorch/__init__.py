"""Everything that touches torch: capture, build, weights and model files."""
