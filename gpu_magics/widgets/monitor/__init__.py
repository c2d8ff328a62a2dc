"""The live memory monitor."""
