"""The public functions that take a network. Each accepts a name too, and imports its work when it is first called."""
