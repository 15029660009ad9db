//! A relay lends its own standing at the upstream to every client that publishes or subscribes.

use super::fields::Config;
use super::upstream::Credentials;
use super::values::TlsAuthClients;

const CURES: &str = "Give the relay a password (requirepass) or users of its own (with 'user default \
    off'). If it is meant to be open, say so with 'user default on nopass ~* &* +@all', in the \
    configuration or in the ACL file";

impl Config {
    /// Why the default user must not be left open by mere omission, if there is a reason.
    pub fn objection_to_open_access(&self) -> Option<String> {
        let upstream = &self.upstream;
        let presents_certificate = upstream.tls && upstream.cert_file.is_some();
        let lent = if upstream.credentials != Credentials::default() {
            "the login in 'upstream'"
        } else if presents_certificate && !self.asks_everyone_for_a_certificate() {
            "the certificate in 'upstream-tls-cert-file'"
        } else {
            return None;
        };
        Some(format!(
            "This relay would ask for no password, so anyone could publish and subscribe at the \
             upstream with {lent}. {CURES}"
        ))
    }

    fn asks_everyone_for_a_certificate(&self) -> bool {
        let has_only_tls = self.port == 0 && self.unixsocket.is_none();
        has_only_tls && self.tls.auth_clients == TlsAuthClients::Yes
    }
}
