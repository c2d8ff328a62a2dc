"""Timing one run."""
