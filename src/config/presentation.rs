//! `present-as`, and the settings that change the address which it gives to clients.

use super::syntax::{Parsed, Syntax};

/// What the server tells clients that it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PresentAs {
    Standalone,
    Cluster,
    Sentinel,
}

impl PresentAs {
    /// The mode in HELLO and INFO. Clients expect a Sentinel's master to stand alone.
    pub fn mode(self) -> &'static str {
        match self {
            Self::Cluster => "cluster",
            Self::Standalone | Self::Sentinel => "standalone",
        }
    }
}

/// Redis's `*-announce-*` settings. An empty name or a port of 0 is not set.
#[derive(Clone, Default)]
pub struct Announce {
    pub ip: String,
    pub hostname: String,
    pub endpoint_type: EndpointType,
    pub port: u16,
    pub tls_port: u16,
    pub replica_ip: String,
    pub replica_port: u16,
}

/// `cluster-preferred-endpoint-type`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EndpointType {
    #[default]
    Ip,
    Hostname,
    Unknown,
}

/// An IP address or a host name, which can stand as one word in CLUSTER NODES.
pub struct Host;

impl Syntax<String> for Host {
    fn parse(&self, text: &[u8]) -> Parsed<String> {
        let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b".-_:%[]".contains(byte);
        if text.len() > 255 || !text.iter().all(is_allowed) {
            return Err("argument must be an IP address or a host name".into());
        }
        Ok(String::from_utf8_lossy(text).into())
    }

    fn show(&self, value: &String) -> Vec<u8> {
        value.as_bytes().into()
    }
}
