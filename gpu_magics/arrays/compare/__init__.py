"""Comparing an array with a reference."""
