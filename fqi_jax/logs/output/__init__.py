"""What people and other programs read: estimates in words, advice, the report and ONNX."""
