"""Running on NumPy, which needs no compiler."""
