//! Settings: one table behind the file, the flags and CONFIG (Redis: `config.c`).
