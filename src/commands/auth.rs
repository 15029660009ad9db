//! Logging in.
//!
//! Every connection is some user from its start: `default`. If that user needs no password, the
//! connection counts as logged in. `requirepass` is only a way to give that user one.

use super::access::log_refusal;
use super::arguments::SYNTAX_ERROR;
use crate::acl::{Categories, DEFAULT_NAME, UserId};
use crate::client::ClientId;
use crate::command_table::flag::{ALLOW_BUSY, FAST, NO_AUTH, SESSION};
use crate::resp::Argv;
use crate::server::{Command, Outcome, Server};

pub const COMMANDS: &[Command] = &[Command::new("auth", -2, auth_command)
    .flags(SESSION | FAST | NO_AUTH | ALLOW_BUSY)
    .category(Categories::CONNECTION)
    .docs("1.0.0", "[username] password", "Logs the connection in.")];

/// `AUTH [username] password` (Redis: `authCommand`).
///
/// A lone password is the default user's. The refusal is the same for a wrong name and a wrong
/// password, so that it does not tell which users exist.
fn auth_command(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    match argv.len() {
        // The client expects a server with a password, so one of the two is set up wrongly.
        2 if server.acl.default_is_nopass() => {
            return Err(
                "ERR AUTH <password> called without any password configured for the \
                        default user. Are you sure your configuration is correct?"
                    .into(),
            );
        }
        2 => log_in(server, id, &argv[0], DEFAULT_NAME, &argv[1])?,
        3 => log_in(server, id, &argv[0], &argv[1], &argv[2])?,
        _ => return Err(SYNTAX_ERROR.into()),
    }
    server.clients.reply(id).ok();
    Ok(())
}

/// Makes the client `user`, or leaves it as it was. `command` is the name that it called.
///
/// A subscriber loses its connection if the new user may not have its subscriptions, just as if
/// the rules had changed. Redis lets it keep them.
pub fn log_in(
    server: &mut Server,
    id: ClientId,
    command: &[u8],
    user: &[u8],
    password: &[u8],
) -> Outcome {
    let Some(user) = server.acl.authenticate(user, password) else {
        server.stats.acl_denied_auth += 1;
        log_refusal(server, id, "auth", command, user);
        return Err("WRONGPASS invalid username-password pair or user is disabled.".into());
    };
    let client = &mut server.clients[id];
    let is_another = client.user != user;
    client.user = user;
    client.authenticated = true;
    if is_another {
        server.review_own_access(id);
    }
    Ok(())
}

/// Makes a new client the user whom its certificate names, if there is one that is enabled.
pub fn log_in_by_certificate(server: &mut Server, id: ClientId, name: &[u8]) {
    let is_enabled = |user: &UserId| server.acl.user(*user).is_some_and(|it| it.is_enabled());
    let Some(user) = server.acl.find(name).filter(is_enabled) else {
        server.stats.acl_denied_tls_cert += 1;
        return log_refusal(server, id, "tls-cert", b"", name);
    };
    let client = &mut server.clients[id];
    client.user = user;
    client.authenticated = true;
}

#[cfg(test)]
mod tests {
    use crate::client::{Address, Peer};
    use crate::sim::rig;

    #[test]
    fn protected_mode_refuses_other_machines_until_there_is_a_password() {
        let cases = [
            ("", "127.9.9.9:1", true),
            ("", "[::1]:1", true),
            ("", "[::ffff:127.0.0.1]:1", true),
            ("", "192.0.2.1:1", false),
            ("", "[2001:db8::1]:1", false),
            ("bind 192.0.2.2", "192.0.2.1:1", false),
            ("user other on >pw", "192.0.2.1:1", false),
            ("protected-mode no", "192.0.2.1:1", true),
            ("requirepass pw", "192.0.2.1:1", true),
            ("user default on >pw", "192.0.2.1:1", true),
        ];
        for (setting, address, admitted) in cases {
            let mut server = rig::server(setting);
            let remote = Address::Tcp(address.parse().unwrap());
            let refusal = server
                .accept(Peer {
                    local: remote.clone(),
                    remote,
                    fd: 0,
                })
                .err();
            let code = refusal.and_then(|text| text.split(' ').next());
            assert_eq!(
                code,
                (!admitted).then_some("DENIED"),
                "{setting}: {address}"
            );
        }
    }
}
