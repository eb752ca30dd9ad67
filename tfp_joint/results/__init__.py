"""Fits, their diagnostics and their files. Nothing here needs TensorFlow."""
