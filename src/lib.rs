//! Redis's pub/sub as a single-threaded server.

mod acl;
mod config;
mod process;
mod pubsub;
mod relay;
mod split_args;
mod stringmatch;
