"""Generators of clean training images."""
