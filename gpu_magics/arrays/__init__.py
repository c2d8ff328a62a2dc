"""Reads, converts, summarises and compares the arrays of any library."""
