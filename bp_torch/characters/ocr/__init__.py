"""Optical character recognition (OCR) of numbers: text detection and line recognition. Start with `reader.py`."""
