"""Cohorts, visit by visit, from the same components that fit them."""
