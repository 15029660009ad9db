//! Finds the patterns that match a channel without trying them all.
