//! The address at which a client is told to find this server.

use std::net::Ipv4Addr;

use crate::client::{Address, ClientId};
use crate::config::EndpointType;
use crate::server::Server;

pub struct Announced {
    pub ip: String,
    /// Empty unless `cluster-announce-hostname` is set.
    pub hostname: String,
    /// `ip` or `hostname`, whichever the client should connect to. With `None`, it should go on
    /// with the host that it already uses.
    pub endpoint: Option<String>,
    pub port: u16,
    pub is_tls: bool,
}

impl Announced {
    /// The address that the client reached, but for what the `cluster-announce-*` settings replace.
    pub fn to(server: &Server, id: ClientId) -> Self {
        let config = &server.config;
        let announce = &config.announce;
        let (ip, port) = match &server.clients[id].peer.local {
            Address::Tcp(reached) => (reached.ip().to_canonical(), reached.port()),
            // Neither protocol can name a Unix socket. This client is on the same machine, though.
            Address::Unix(_) => (Ipv4Addr::LOCALHOST.into(), config.main_port()),
        };
        let is_tls = port == config.tls.port && port != config.port;
        let announced_port = if is_tls {
            announce.tls_port
        } else {
            announce.port
        };
        let ip = non_empty(&announce.ip).unwrap_or_else(|| ip.to_string());
        Self {
            endpoint: match announce.endpoint_type {
                EndpointType::Ip => Some(ip.clone()),
                EndpointType::Hostname => non_empty(&announce.hostname).or(Some(ip.clone())),
                EndpointType::Unknown => None,
            },
            ip,
            hostname: announce.hostname.clone(),
            port: non_zero(announced_port).unwrap_or(port),
            is_tls,
        }
    }
}

/// The master's address, as a Sentinel gives it.
pub struct MasterAddress {
    pub host: String,
    pub port: u16,
}

impl MasterAddress {
    /// Real Sentinels learn an address from the `replica-announce-*` settings, so those come first.
    pub fn for_client(server: &Server, id: ClientId) -> Self {
        let announce = &server.config.announce;
        let otherwise = Announced::to(server, id);
        let host = non_empty(&announce.replica_ip).or(otherwise.endpoint);
        Self {
            host: host.unwrap_or(otherwise.ip),
            port: non_zero(announce.replica_port).unwrap_or(otherwise.port),
        }
    }
}

fn non_empty(setting: &str) -> Option<String> {
    (!setting.is_empty()).then(|| setting.into())
}

fn non_zero(port: u16) -> Option<u16> {
    (port != 0).then_some(port)
}
