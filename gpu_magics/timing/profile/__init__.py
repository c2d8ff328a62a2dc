"""Tracing one run, to show where its time went."""
