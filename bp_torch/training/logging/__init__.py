"""TensorBoard curves and progress bars, for `fit` and for the runs of `train`."""
