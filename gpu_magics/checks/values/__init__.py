"""Finding NaN and infinity."""
