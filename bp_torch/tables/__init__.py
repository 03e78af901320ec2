"""Tabular data: file loading, column encoding, model selection and evaluation."""
