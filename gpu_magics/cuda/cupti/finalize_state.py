"""A flag that a hook can read after every cell, without importing NumPy."""

postponed = False  # CUPTI must be finalized, but the GPU may have been busy when the last trace ended
