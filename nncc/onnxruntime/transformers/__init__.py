"""Of ONNX Runtime's tools for transformers, only what is needed to run a model."""
