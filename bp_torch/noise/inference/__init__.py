"""Detection and restoration of images of any size and bit depth. `denoiser.py` is the entry point."""
