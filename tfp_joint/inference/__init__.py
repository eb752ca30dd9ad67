"""Sampling from a log density. Nothing here knows the model."""
