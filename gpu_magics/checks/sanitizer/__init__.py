"""Running code in a child process under compute-sanitizer."""
