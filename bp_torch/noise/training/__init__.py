"""Training of the denoising networks: synthetic data, losses, and the `train noise` trainer."""
