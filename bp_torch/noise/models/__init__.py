"""The denoising networks and their input features. Images are (N, C, H, W) tensors in [0, 1]."""
