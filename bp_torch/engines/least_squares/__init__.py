"""The `jacobian` engine, which trains a network as a nonlinear least-squares problem by Levenberg-Marquardt."""
