"""Memory over time: the samples, and a history of them that has a limited size."""
