//! `present-as`: answers for clients that are set up for a Cluster or for Sentinels.
//!
//! Such a client first asks where to connect. The answer is always this server, and from then on
//! it is served like any other client.

mod address;
pub mod cluster;
pub mod sentinel;
