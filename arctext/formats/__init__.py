"""Other frameworks' files. Reading one runs none of its code."""
