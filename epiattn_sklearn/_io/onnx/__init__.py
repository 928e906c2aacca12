"""Export a table model as an ONNX file."""
