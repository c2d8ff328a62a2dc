"""Writing arrays to files and reading them back. docs/formats.md describes the files."""
