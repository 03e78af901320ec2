"""Export a predictor as C or ONNX, for inference without PyTorch."""
