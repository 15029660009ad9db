"""The rows of `make stress`, and what they share."""
