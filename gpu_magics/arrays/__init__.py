"""What is in an array."""
