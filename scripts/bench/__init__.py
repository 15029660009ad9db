"""The sections of `make bench`, and what they share."""
