"""Which line broke it: statuses, line checks, guards and the sanitizer."""
