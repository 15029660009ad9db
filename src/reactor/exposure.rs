//! The warning for a server that any machine may use.

use log::warn;

use super::bind::resolve;
use crate::config::TlsAuthClients;
use crate::server::Server;

/// Protected mode prevents this, but the container image has it off.
pub fn warn_if_exposed(server: &Server) {
    let config = &server.config;
    let needs_certificate = config.tls.auth_clients == TlsAuthClients::Yes;
    let has_open_port = config.port > 0 || (config.tls.port > 0 && !needs_certificate);
    if config.protected_mode || !server.acl.default_is_open() || !has_open_port {
        return;
    }
    let mut addresses = config.bind.iter().flat_map(|bind| resolve(&bind.host, 0));
    if let Some(address) = addresses.find(|it| !it.ip().to_canonical().is_loopback()) {
        warn!(
            "The server listens on {} with no password and with protected mode off, so anyone \
             who can reach it may use it. Set requirepass, or bind only 127.0.0.1",
            address.ip()
        );
    }
}
