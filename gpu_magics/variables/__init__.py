"""The user's variables: which are in scope, and which arrays they hold."""
