"""The array viewer."""
