"""Memory over time: taking samples, and keeping a day of them in a fixed size."""
