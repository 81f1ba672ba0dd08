"""The folders that keep what a producer yields. Producers write them, and mining reads them."""
