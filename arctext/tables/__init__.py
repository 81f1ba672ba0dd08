"""CSV and JSON files, as people save them."""
