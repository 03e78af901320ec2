"""Denoising of image files, preserving their format and metadata. `files.py` is the entry point."""
