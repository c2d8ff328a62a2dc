"""The process that we run in: its notebook, interrupts, forks and host memory."""
