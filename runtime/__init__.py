"""Runs plans on OpenCL devices. Nothing here imports xDSL or onnx."""
