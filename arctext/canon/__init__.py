"""From a graph of single operations to numbered units: normalise, fold, order."""
