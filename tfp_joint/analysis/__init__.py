"""What follows from a fit: criteria, effects, subjects' own results and comparisons."""
