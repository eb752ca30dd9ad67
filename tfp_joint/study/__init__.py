"""Simulation studies: scenarios × replicates × models."""
