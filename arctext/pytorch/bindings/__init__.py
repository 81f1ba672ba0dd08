"""For each operation, the torch calls that are recorded as it and the torch code that it is written as."""
