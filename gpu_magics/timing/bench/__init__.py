"""Repeating code until its time is stable."""
