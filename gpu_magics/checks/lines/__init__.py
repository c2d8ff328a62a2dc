"""Checking after each line, to find the line that caused a fault."""
