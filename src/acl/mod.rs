//! Users and their permissions (Redis: `acl.c`).
