//! The answers to requests. Each closes its connection.

use std::cell::OnceCell;

use super::page;
use super::request::{Request, Resource};
use crate::relay::Relay;
use crate::server::Server;

const OK: &str = "200 OK";
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

/// Answers requests about a server that does not change meanwhile.
pub struct Responder<'a> {
    server: &'a Server,
    /// Made at most once, however many ask.
    page: OnceCell<String>,
}

impl<'a> Responder<'a> {
    pub fn new(server: &'a Server) -> Self {
        Self {
            server,
            page: OnceCell::new(),
        }
    }

    /// Whether `request` is to close the listeners before it is answered.
    pub fn hands_over(&self, request: &Request) -> bool {
        request.resource == Ok(Resource::Listener) && self.server.is_shutting_down()
    }

    pub fn respond(&self, request: &Request) -> Vec<u8> {
        let plain = |status, body| encode(request, status, PLAIN_TEXT, body);
        match request.resource {
            Ok(Resource::Metrics) => {
                let page = self.page.get_or_init(|| page::render(self.server));
                encode(request, OK, page::CONTENT_TYPE, page)
            }
            Ok(Resource::Health) => plain(OK, "ok\n"),
            Ok(Resource::Readiness) => match self.why_not_ready() {
                None => plain(OK, "ok\n"),
                Some(reason) => plain("503 Service Unavailable", reason),
            },
            Ok(Resource::Listener) if self.hands_over(request) => plain(OK, "ok\n"),
            Ok(Resource::Listener) => plain("409 Conflict", "not draining\n"),
            Err(status) => plain(status, "GET /metrics, /healthz or /readyz\n"),
        }
    }

    fn why_not_ready(&self) -> Option<&'static str> {
        if self.server.is_shutting_down() {
            Some("draining\n")
        } else if Relay::find(self.server).is_some_and(|relay| !relay.topology.is_up()) {
            Some("the upstream link is down\n")
        } else {
            None
        }
    }
}

fn encode(request: &Request, status: &str, content_type: &str, body: &str) -> Vec<u8> {
    let mut response = format!(
        "HTTP/1.1 {status}\r\n\
         Allow: GET, HEAD, OPTIONS\r\n\
         Connection: close\r\n\
         Content-Length: {}\r\n\
         Content-Type: {content_type}\r\n\r\n",
        body.len()
    );
    if request.wants_body {
        response += body;
    }
    response.into_bytes()
}
