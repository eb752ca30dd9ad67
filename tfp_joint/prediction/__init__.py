"""Forecasts for known or new subjects, from a fit."""
