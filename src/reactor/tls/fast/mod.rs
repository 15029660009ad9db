//! The fast path for TLS 1.3: once OpenSSL has admitted a client, its records are made here.
//!
//! After the handshake, all that is left of TLS 1.3 is two secrets and two counters. So we take
//! those and free OpenSSL's session. The ciphers come from the `ring` crate, whose AES-GCM uses
//! vector instructions that OpenSSL 3.0 does not. A message is also copied less often, and an idle
//! client holds far less memory.
//!
//! Any other session stays on the plain path, in `session.rs`, as all do under
//! `tls-fast-records no`.

#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod keys;
mod records;
#[cfg(test)]
mod tests;

use std::sync::{LazyLock, OnceLock};

use openssl::ex_data::Index;
use openssl::ssl::{Ssl, SslContextBuilder, SslRef};

use super::session::Session;
use super::unwrapped;
use keys::{Secret, Suite, TrafficKey};
pub use records::{LONGEST_RECORD, Records};

/// Where a session's secrets wait for the end of its handshake.
static SECRETS: LazyLock<Index<Ssl, Secrets>> =
    LazyLock::new(|| Ssl::new_ex_index().expect("OpenSSL has room for an index"));

#[derive(Default)]
struct Secrets {
    client: OnceLock<Secret>,
    server: OnceLock<Secret>,
}

/// OpenSSL gives secrets out only as lines for a debugger's key log: a label, a nonce, the secret.
pub fn collect_secrets(context: &mut SslContextBuilder) {
    context.set_keylog_callback(|ssl, line| {
        let Some(secrets) = ssl.ex_data(*SECRETS) else {
            return;
        };
        let place = match line.split(' ').next() {
            Some("CLIENT_TRAFFIC_SECRET_0") => &secrets.client,
            Some("SERVER_TRAFFIC_SECRET_0") => &secrets.server,
            _ => return,
        };
        let digits = line.rsplit(' ').next().unwrap_or_default();
        // At its full size from the start: a vector that grows leaves pieces behind.
        let mut secret = Secret::new(vec![0; digits.len() / 2]);
        if hex::decode_to_slice(digits, &mut secret).is_ok() {
            _ = place.set(secret);
        }
    });
}

/// Makes room in a new session for what [`collect_secrets`] finds.
pub fn expect_secrets(ssl: &mut SslRef) {
    ssl.set_ex_data(*SECRETS, Secrets::default());
}

/// Takes over from a server's session whose handshake has just ended, if it is of a kind that we can.
///
/// `tickets` are the records that OpenSSL wrote in the last step of that handshake. They are the
/// only ones that it has made with the server's secret.
pub fn take_over(session: &mut Session, tickets: &[u8]) -> Option<Records> {
    let Keys { client, mut server } = keys_of(session.ssl())?;
    server.skip(records::count(tickets));
    Some(Records::new(client, server, session.hand_over()))
}

/// The first key of each end.
struct Keys {
    client: TrafficKey,
    server: TrafficKey,
}

fn keys_of(ssl: &SslRef) -> Option<Keys> {
    let secrets = ssl.ex_data(*SECRETS)?;
    let suite = Suite::named(ssl.current_cipher()?.name())?;
    if unwrapped::limits_record_length(ssl.session()?) {
        return None;
    }
    Some(Keys {
        client: TrafficKey::new(suite, secrets.client.get()?.clone()),
        server: TrafficKey::new(suite, secrets.server.get()?.clone()),
    })
}
