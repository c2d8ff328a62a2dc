"""How long code took, and why."""
