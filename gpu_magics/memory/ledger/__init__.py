"""Each device's memory, split among its owners."""
