"""Writes arrays to files and reads them back. docs/formats.md describes the files."""
