//! Who a client is at the upstream.
//!
//! Invariant: a conduit is logged in as its client's user, or it runs no command. It never has the
//! relay's own login, nor that of the relay's certificate.

use super::conduit::{Conduit, Expect};
use super::state::{Passthrough, sender, session_of};
use crate::acl::UserId;
use crate::client::ClientId;
use crate::config::Credentials;
use crate::resp::Protocol;
use crate::server::Server;

const NO_PASSWORD: &str = "NOAUTH Authentication required.";
const ONLY_CERTIFICATE: &str = "NOAUTH The upstream cannot see this client's certificate, so data \
                                commands need AUTH with a password";

/// Logs a new conduit in, and gives it its client's protocol.
pub fn log_in(server: &mut Server, id: ClientId) {
    let credentials = credentials_for(server, id);
    greet(sender(server, id), credentials.as_ref());
}

/// `None` if a new connection to the upstream is the right user as it is.
fn credentials_for(server: &mut Server, id: ClientId) -> Option<Credentials> {
    if let Some(login) = &session_of(server, id).login {
        return Some(login.credentials.clone());
    }
    let user = server.clients[id].user;
    // The upstream may make a connection the user whom our certificate names.
    let shows_certificate = server.config.upstream.cert_file.is_some();
    // The client has given no password, so this works only for a user who needs none there.
    (user != UserId::DEFAULT || shows_certificate).then(|| Credentials {
        user: server.acl.name(user).into(),
        password: Vec::new(),
    })
}

/// On Redis 6.0 a user may lack the right to HELLO. A HELLO that logs in is not yet that user's.
fn greet(conduit: &mut Conduit, credentials: Option<&Credentials>) {
    let auth = credentials.map(|it| [b"AUTH", &it.user[..], &it.password]);
    match (conduit.protocol, auth) {
        (Protocol::Resp3, Some([auth, user, password])) => {
            conduit.send(&[b"HELLO", b"3", auth, user, password], Expect::Setup);
        }
        (Protocol::Resp3, None) => conduit.send(&[b"HELLO", b"3"], Expect::Setup),
        (Protocol::Resp2, auth) => {
            if let Some(auth) = auth {
                conduit.send(&auth, Expect::Setup);
            }
            // It changes nothing, but its reply shows that the connection works, and gives its id.
            conduit.send(&[b"HELLO", b"2"], Expect::Greeting);
        }
    }
}

/// Takes note that the upstream has accepted the client's login, which was thus not wrong.
pub fn note_acceptance(server: &mut Server, id: ClientId) {
    if let Some(login) = &mut session_of(server, id).login {
        login.fresh_until = 0;
    }
}

/// Whether an error of the upstream's refuses a login, or the lack of one.
pub fn is_refusal(error: &[u8]) -> bool {
    error.starts_with(b"WRONGPASS") || error.starts_with(b"NOAUTH")
}

/// The error for a client whose conduit the upstream has refused with `error`.
pub fn explain(server: &mut Server, id: ClientId, error: Vec<u8>) -> Vec<u8> {
    if !is_refusal(&error) || session_of(server, id).login.is_some() {
        error
    } else if server.clients[id].user == UserId::DEFAULT {
        NO_PASSWORD.into()
    } else {
        ONLY_CERTIFICATE.into()
    }
}

/// Whether a login that the upstream refuses may have been good when the client made it.
///
/// Redis lets a client stay when its password is rotated, but a conduit has to log in afresh. Only
/// the client's library can do that, with the new password, once its connection is closed.
pub fn is_outdated(server: &mut Server, id: ClientId) -> bool {
    let now = server.now();
    let session = Passthrough::of(&mut server.extensions).sessions.get_mut(id);
    let Some(login) = &session.login else {
        return server.clients[id].user == UserId::DEFAULT && !server.acl.default_is_open();
    };
    let Credentials { user, password } = &login.credentials;
    now >= login.fresh_until || server.acl.authenticate(user, password).is_none()
}
