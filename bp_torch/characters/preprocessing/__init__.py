"""Convert a photograph, scan or drawing of a character to a dataset's format. Start with `pipeline.py`."""
