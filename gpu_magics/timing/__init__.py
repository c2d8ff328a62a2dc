"""How long it took, and why."""
