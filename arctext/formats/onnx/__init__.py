"""ONNX, read by a small interpreter in torch calls and written node by node."""
