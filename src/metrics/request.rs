//! The few HTTP requests that mean something here.

use httparse::Status;

/// The request line and the headers together. No request has a body.
pub const MAX_REQUEST_BYTES: usize = 8 * 1024;
const MAX_HEADERS: usize = 100;

/// How a starting server asks a draining one for its `metrics-port`.
pub const HAND_OVER: &str = "DELETE /listener HTTP/1.0\r\n\r\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Metrics,
    Health,
    Readiness,
    /// See [`HAND_OVER`].
    Listener,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Request {
    /// What is asked for, or else the status that refuses it.
    pub resource: Result<Resource, &'static str>,
    pub wants_body: bool,
}

impl Request {
    /// `None` while more has to come.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        const TOO_LARGE: &str = "431 Request Header Fields Too Large";
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let resource = match head.parse(bytes) {
            Ok(Status::Complete(_)) => route(head.method?, head.path?),
            Ok(Status::Partial) if bytes.len() < MAX_REQUEST_BYTES => return None,
            Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => Err(TOO_LARGE),
            Err(_) => Err("400 Bad Request"),
        };
        Some(Self {
            resource,
            wants_body: head.method != Some("HEAD"),
        })
    }
}

fn route(method: &str, target: &str) -> Result<Resource, &'static str> {
    // A proxy may send a whole URL.
    let url = url::Url::parse("http://localhost").and_then(|base| base.join(target));
    let resource = match url.as_ref().map(url::Url::path) {
        Ok("/metrics") => Resource::Metrics,
        Ok("/healthz") => Resource::Health,
        Ok("/readyz") => Resource::Readiness,
        Ok("/listener") if method == "DELETE" => return Ok(Resource::Listener),
        _ => return Err("404 Not Found"),
    };
    match method {
        // HAProxy's checks use OPTIONS unless they are told otherwise.
        "GET" | "HEAD" | "OPTIONS" => Ok(resource),
        _ => Err("405 Method Not Allowed"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_routed_or_refused_once_it_is_whole() {
        let many_headers = format!("GET /healthz HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(101));
        let cases = [
            (
                "GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n",
                Ok(Resource::Metrics),
            ),
            (
                "GET /metrics?name=x HTTP/1.1\r\n\r\n",
                Ok(Resource::Metrics),
            ),
            (
                "GET http://a:1/healthz HTTP/1.1\r\n\r\n",
                Ok(Resource::Health),
            ),
            ("OPTIONS /readyz HTTP/1.0\n\n", Ok(Resource::Readiness)),
            (HAND_OVER, Ok(Resource::Listener)),
            ("GET /listener HTTP/1.1\r\n\r\n", Err("404")),
            ("GET /metrics/ HTTP/1.1\r\n\r\n", Err("404")),
            ("POST /metrics HTTP/1.1\r\n\r\n", Err("405")),
            ("PING\r\n", Err("400")),
            ("\x16\x03\x01", Err("400")),
            (&many_headers, Err("431")),
            (&"A".repeat(MAX_REQUEST_BYTES), Err("431")),
        ];
        for (text, expected) in cases {
            let request = Request::parse(text.as_bytes()).expect(text);
            assert_eq!(
                request.resource.map_err(|status| &status[..3]),
                expected,
                "{text:?}"
            );
            if expected.is_ok() {
                for end in 0..text.len() {
                    assert_eq!(Request::parse(&text.as_bytes()[..end]), None, "{text:?}");
                }
            }
        }
    }
}
