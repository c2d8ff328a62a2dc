"""Which variables hold the memory, and how to get it back."""
