"""Saved files, ONNX and SQL."""
