//! What `metrics-port` serves: a page for Prometheus, and probes for whoever routes or restarts.
//!
//! Bytes come in and bytes go out. The connections are in `reactor/http.rs`.

mod page;
mod request;
mod response;
mod table;

pub use request::{HAND_OVER, MAX_REQUEST_BYTES, Request};
pub use response::Responder;
