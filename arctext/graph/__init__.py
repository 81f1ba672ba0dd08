"""The graph of single operations: its nodes, their shapes, its topological order and the engine that rewrites it."""
