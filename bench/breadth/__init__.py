"""Formulas that people write, in seven families, each timed beside PyTorch."""
