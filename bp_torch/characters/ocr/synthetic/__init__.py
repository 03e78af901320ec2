"""Synthetic training data for the text detector and the text recognizer. Start with `samples.py`."""
