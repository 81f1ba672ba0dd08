"""Rule sets for the engine in `arctext.graph.rewrite`."""
