//! The glob matcher (Redis: `stringmatchlen`).
