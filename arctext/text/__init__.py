"""Reading and writing ArcText."""
