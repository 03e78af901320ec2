"""File input and output: atomic writes, text, CSV, JSON, images and tensors."""
