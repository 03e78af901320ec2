"""Evaluate a table model: metrics, prediction intervals, leakage detection and plots."""
