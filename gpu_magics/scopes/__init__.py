"""What is running now: a line of the user's code, inside the line that called it."""
