"""A flag that a hook can read after every cell, without importing NumPy."""

postponed = False  # the last trace ended while the GPU was busy, so CUPTI was not finalized
