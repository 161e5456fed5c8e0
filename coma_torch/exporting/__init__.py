"""Files to deploy: recognizers and `net` as ONNX, and tuned networks in the form that they came in."""
