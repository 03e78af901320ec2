"""The GPU engines: two that launch Triton kernels, and one that replays CUDA graphs."""
