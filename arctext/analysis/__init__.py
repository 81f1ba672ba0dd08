"""What follows from a text without torch: diffs, summaries, pictures and other input sizes."""
