//! The commands that change the state of a connection, which the client's conduit has to follow.
//!
//! Without a conduit in use they are only ours, and the next conduit is opened to match. With one,
//! a change that matters is made only if both servers accept it.

use super::forward::{ask, is_in_use, pass, run_in_turn, run_locally, wait_until_ready};
use super::merge::{items, value};
use super::tracking::{close_redirecting_to, listen};
use crate::acl::DEFAULT_NAME;
use crate::client::ClientId;
use crate::commands::{Hello, log_in, permission};
use crate::config::Credentials;
use crate::relay::Relay;
use crate::relay::passthrough::closing::lose_conduit;
use crate::relay::passthrough::conduit::{Conduits, Expect, Right};
use crate::relay::passthrough::login::note_acceptance;
use crate::relay::passthrough::opening::{LATER, insist, open, send_labels};
use crate::relay::passthrough::state::{Login, Passthrough, conduit_of, sender, session_of};
use crate::resp::reply;
use crate::resp::{Argv, OwnedArgv, parse_integer};
use crate::server::{Outcome, Server};
use crate::time::{Nanos, SECOND};

/// A library sends its first command within this time of logging in.
const FRESH_LOGIN: Nanos = SECOND;

/// `AUTH [username] password`.
pub fn auth(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let login = match argv.len() {
        2 => credentials(DEFAULT_NAME, &argv[1]),
        3 => credentials(&argv[1], &argv[2]),
        _ => return run_locally(server, id, argv),
    };
    let is_executing = server.clients[id].phase.is_executing();
    if argv.len() == 2 && server.acl.default_is_open() && !is_executing {
        return auth_upstream_only(server, id, argv, login);
    }
    let words: [&[u8]; 3] = [b"AUTH", &login.user, &login.password];
    change_both(server, id, argv, &words, Some(login.clone()))
}

/// `AUTH password`, at a relay that asks for none. It is meant for the upstream, so that decides.
fn auth_upstream_only(
    server: &mut Server,
    id: ClientId,
    argv: &Argv,
    login: Credentials,
) -> Outcome {
    if argv.resumed_at().is_none() && !is_in_use(server, id) {
        open(server, id).map_err(|stop| insist(server, id, stop))?;
    }
    let verdict = ask_leave(server, id, &[b"AUTH", &login.password]);
    if !is_in_use(server, id) && !conduit_of(server, id).is_some_and(|it| it.is_asking) {
        Conduits::of(server).close(id);
    }
    verdict?;
    log_in(server, id, &argv[0], &login.user, &login.password)?;
    server.clients.reply(id).ok();
    note_change(server, id, Some(login));
    note_acceptance(server, id);
    Ok(())
}

/// `HELLO [protover [AUTH username password] [SETNAME clientname]]`.
pub fn hello(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let (outcome, reply) = server.capture_reply(id, |server| greet_both(server, id, argv));
    outcome.map(|()| reply_as_upstream(server, id, &reply))
}

/// Sends our reply to HELLO, with the upstream's name, version and role in the place of ours.
fn reply_as_upstream(server: &mut Server, id: ClientId, ours: &[u8]) {
    let identity = Relay::of(server).identity().cloned();
    let fields = items(ours);
    let mut reply = server.clients.reply(id);
    reply.map(fields.len() / 2);
    for pair in fields.chunks_exact(2) {
        reply.raw(pair[0]);
        match (value(pair[0]).text(), &identity) {
            (Some(b"server"), Some(identity)) => reply.bulk(&identity.server),
            (Some(b"version"), Some(identity)) => reply.bulk(&identity.version),
            (Some(b"role"), Some(identity)) if identity.is_replica => reply.bulk("replica"),
            _ => reply.raw(pair[1]),
        };
    }
}

/// Makes our reply, once the upstream has accepted what it has to know of the request.
fn greet_both(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let hello = Hello::parse(argv)?;
    let Some(protocol) = hello.protocol else {
        return run_locally(server, id, argv);
    };
    let version = protocol.version().to_string();
    let mut words: Vec<&[u8]> = vec![b"HELLO", version.as_bytes()];
    if let Some(login) = &hello.login {
        words.extend([b"AUTH", login.user, login.password]);
    }
    if hello.name.is_some_and(|name| name.is_empty()) {
        words.extend([&b"SETNAME"[..], b""]);
    }
    let login = hello.login.map(|it| credentials(it.user, it.password));
    change_both(server, id, argv, &words, login)?;
    if let Some(conduit) = Conduits::of(server).conduit(id) {
        conduit.protocol = protocol;
    }
    if server.clients[id].is_subscribed() {
        _ = listen(server, id);
    }
    Ok(())
}

fn credentials(user: &[u8], password: &[u8]) -> Credentials {
    Credentials {
        user: user.into(),
        password: password.into(),
    }
}

/// Runs a request here if the upstream, asked first, accepts the `words` that say the same.
fn change_both(
    server: &mut Server,
    id: ClientId,
    argv: &Argv,
    words: &[&[u8]],
    login: Option<Credentials>,
) -> Outcome {
    let is_acceptable = match &login {
        Some(login) => server
            .acl
            .authenticate(&login.user, &login.password)
            .is_some(),
        None => !server.needs_auth(id),
    };
    let is_executing = server.clients[id].phase.is_executing();
    let has_asked = argv.resumed_at().is_some();
    if is_acceptable && !is_executing && !has_asked {
        select_before_login(server, id, login.as_ref())?;
    }
    let asks = has_asked || (is_acceptable && !is_executing && is_in_use(server, id));
    if asks {
        ask_leave(server, id, words)?;
    }
    let outcome = run_locally(server, id, argv);
    match outcome {
        Ok(()) if is_executing => follow(server, id, words, Expect::Setup),
        Ok(()) => {}
        // Our own rules have changed meanwhile, and the upstream cannot be taken back.
        Err(_) if asks => lose_conduit(server, id, "it is out of step with its client"),
        Err(_) => {}
    }
    outcome.map(|()| note_change(server, id, login))
}

/// A conduit that is opened later logs in first, and then selects its database. If the new user may
/// not, the conduit has to be opened now.
fn select_before_login(server: &mut Server, id: ClientId, login: Option<&Credentials>) -> Outcome {
    let new_user = login.and_then(|login| server.acl.find(&login.user));
    let (Some(user), db @ 1..) = (new_user, server.clients[id].db) else {
        return Ok(());
    };
    let db = db.to_string();
    let select = OwnedArgv::from_iter([b"select", db.as_bytes()]);
    let row = server.commands.lookup(&select.whole());
    if row.is_ok_and(|row| permission(server, user, row, &select.whole()).is_err()) {
        wait_until_ready(server, id)?;
        let conduit = sender(server, id);
        conduit.is_in_use = true;
        conduit.has_lasting_state = true;
    }
    Ok(())
}

/// Has the upstream run `words`. Its error becomes the command's.
fn ask_leave(server: &mut Server, id: ClientId, words: &[&[u8]]) -> Outcome {
    let answer = ask(server, id, words).map_err(|stop| insist(server, id, stop))?;
    let error = reply::parse_head(&answer)
        .ok()
        .and_then(|it| it.value.error());
    error.map_or(Ok(()), |error| Err(error.to_vec().into()))
}

/// Takes note of a new login or protocol.
fn note_change(server: &mut Server, id: ClientId, login: Option<Credentials>) {
    if let Some(login) = login {
        let login = Login {
            credentials: login,
            fresh_until: server.now() + FRESH_LOGIN,
        };
        session_of(server, id).login = Some(Box::new(login));
    }
    if !start_afresh(server, id) {
        let conduit = Passthrough::of(&mut server.extensions).conduits.sender(id);
        conduit.takes_multi = false;
        conduit.markers.right = Right::Untried;
        send_labels(conduit, &server.clients[id]);
    }
}

/// Sends `words` after the fact, up a conduit that is in use.
fn follow(server: &mut Server, id: ClientId, words: &[&[u8]], expect: Expect) {
    if !start_afresh(server, id) {
        let conduit = sender(server, id);
        conduit.stop_beacons();
        conduit.send(words, expect);
    }
}

/// Drops the client's conduit, and the error of its last one, unless it is in use.
fn start_afresh(server: &mut Server, id: ClientId) -> bool {
    let is_free = !is_in_use(server, id);
    if is_free {
        Conduits::of(server).close(id);
        session_of(server, id).refusal = None;
    }
    is_free
}

/// `SELECT index`.
pub fn select(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let is_executing = server.clients[id].phase.is_executing();
    if let Some(db) = database(argv)
        && (is_in_use(server, id) || db >= server.config.databases)
        && !is_executing
    {
        return pass(server, id, argv, Expect::Select(db));
    }
    run_in_turn(server, id, argv)?;
    follow(server, id, &[b"SELECT", &argv[1]], Expect::Setup);
    Ok(())
}

/// The database that a SELECT names. The upstream may have more of them than we do.
pub fn database(argv: &Argv) -> Option<u32> {
    let index = i32::try_from(parse_integer(&argv[1])?).ok()?;
    index.try_into().ok()
}

/// `CLIENT SETNAME name`, `CLIENT NO-TOUCH ON|OFF`, `CLIENT NO-EVICT ON|OFF`.
pub fn label(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    run_locally(server, id, argv)?;
    follow(
        server,
        id,
        &[b"CLIENT", &argv[1], &argv[2]],
        Expect::Ignored,
    );
    Ok(())
}

/// `RESET`. The next conduit is in the state of a new connection.
pub fn reset(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    // The client must get all of a push that it has a part of.
    if conduit_of(server, id).is_some_and(|it| it.is_inside_value()) {
        return Err(LATER);
    }
    close_redirecting_to(server, id);
    Passthrough::of(&mut server.extensions).forget(id);
    run_locally(server, id, argv)
}
