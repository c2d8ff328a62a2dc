"""The live monitor and the array viewer."""
