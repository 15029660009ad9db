//! Opens a client's conduit, and gives it the client's login, protocol, database and name.

use log::warn;

use super::conduit::{Conduit, Conduits, Expect};
use super::login;
use super::state::{Passthrough, conduit_of, sender, session_of};
use crate::client::{Client, ClientId, Reason, Wait};
use crate::relay::handlers::outage;
use crate::relay::{Master, Relay};
use crate::server::{Outcome, Server, Stop};
use crate::time::{MILLISECOND, Nanos, SECOND};

/// LOADING is the code by which client libraries know that they should try again later.
pub const UNREACHABLE: &str = "LOADING The upstream can't be reached, so the command was not run";
pub const STOPPING: &str = "LOADING The server is shutting down, so the command was not run";
/// Redis says this only to a new connection, which it then closes. Our client's is not new.
const FULL: &[u8] = b"ERR max number of clients";
const NO_CLUSTER: &str =
    "ERR The upstream is a Cluster, with which upstream-passthrough cannot work";

/// The request is taken again when the conduit has news.
pub const LATER: Stop = Stop::Retry(Wait::Extension);
/// For so long after a failure, commands get its error without a new attempt.
const BETWEEN_ATTEMPTS: Nanos = 100 * MILLISECOND;
const BETWEEN_WARNINGS: Nanos = 60 * SECOND;

/// Lets a command go on once the client has a conduit that is in step with it.
///
/// No command is sent behind the login, since it would run as the default user if that failed.
#[inline]
pub fn wait_until_open(server: &mut Server, id: ClientId) -> Outcome {
    match conduit_of(server, id) {
        Some(conduit) if conduit.setups > 0 || conduit.is_ending => Err(LATER),
        Some(conduit) if conduit.protocol == server.clients[id].protocol => Ok(()),
        // It has taken invalidations for a subscriber.
        Some(_) => {
            let protocol = server.clients[id].protocol;
            sender(server, id).switch_to(protocol);
            Err(LATER)
        }
        None => {
            let has_had_its_turn = session_of(server, id).refusal.is_some();
            repeat_refusal(server, id)?;
            open(server, id)?;
            if has_had_its_turn {
                Conduits::of(server).let_go_first(id);
            }
            login::log_in(server, id);
            let conduit = Passthrough::of(&mut server.extensions).conduits.sender(id);
            send_state(conduit, &server.clients[id]);
            Err(LATER)
        }
    }
}

/// What becomes of a command that cannot do without the upstream, and has met `stop`. If that says
/// that the upstream is away or full, it waits. If the client's login is out of date, it is
/// closed.
#[cold]
pub fn insist(server: &mut Server, id: ClientId, stop: Stop) -> Stop {
    let is_error = |text: &str| matches!(&stop, Stop::Error(error) if **error == *text.as_bytes());
    let is_full = matches!(&stop, Stop::Error(error) if error.starts_with(FULL));
    if is_full {
        warn_of_full_upstream(server);
    }
    if is_error(STOPPING) {
        outage::turn_away(server, id)
    } else if (is_error(UNREACHABLE) || is_full) && !outage::prefers_errors(server) {
        let now = server.now();
        let refusal = &session_of(server, id).refusal;
        let since = refusal.as_ref().map_or(now, |refusal| refusal.since);
        outage::wait_for_connection(server, id, since)
    } else if matches!(&stop, Stop::Error(error) if login::is_refusal(error))
        && login::is_outdated(server, id)
    {
        outage::give_up(server, id, Reason::Unanswered("upstream-login"));
        Stop::Retry(Wait::Turn)
    } else {
        stop
    }
}

fn repeat_refusal(server: &mut Server, id: ClientId) -> Outcome {
    let now = server.now();
    let session = session_of(server, id);
    if let Some(refusal) = &mut session.refusal
        && now - *refusal.told_at.get_or_insert(now) < BETWEEN_ATTEMPTS
    {
        return Err(refusal.error.clone().into());
    }
    session.refusal = None;
    Ok(())
}

/// Gives a client a conduit on which nothing has been said.
pub fn open(server: &mut Server, id: ClientId) -> Outcome {
    let endpoint = match Relay::of(server).topology.master() {
        Master::At(endpoint) => Some(endpoint.clone()),
        Master::Pending => None,
        Master::Unknown => return Err(UNREACHABLE.into()),
        Master::Cluster => return Err(NO_CLUSTER.into()),
    };
    let now = server.now();
    Conduits::of(server).open(id, now);
    sender(server, id).protocol = server.clients[id].protocol;
    match endpoint {
        Some(endpoint) => Conduits::of(server).route(id, endpoint),
        None => Passthrough::of(&mut server.extensions).has_unrouted = true,
    }
    Ok(())
}

fn send_state(conduit: &mut Conduit, client: &Client) {
    if client.db != 0 {
        let db = client.db.to_string();
        conduit.send(&[b"SELECT", db.as_bytes()], Expect::Setup);
    }
    send_labels(conduit, client);
}

/// Sends what the client can do without, if its user upstream may not set it.
pub fn send_labels(conduit: &mut Conduit, client: &Client) {
    if !client.name.is_empty() {
        conduit.send(&[b"CLIENT", b"SETNAME", &client.name], Expect::Ignored);
    }
    if client.no_evict {
        conduit.send(&[b"CLIENT", b"NO-EVICT", b"ON"], Expect::Ignored);
    }
    if client.no_touch {
        conduit.send(&[b"CLIENT", b"NO-TOUCH", b"ON"], Expect::Ignored);
    }
}

fn warn_of_full_upstream(server: &mut Server) {
    let now = server.now();
    let next_warning = &mut Passthrough::of(&mut server.extensions).next_warning;
    if now >= *next_warning {
        *next_warning = now + BETWEEN_WARNINGS;
        warn!(
            "The upstream has reached its 'maxclients', and takes no connection for data commands"
        );
    }
}

/// Says once that this set-up cannot work. The relay learns it only from the upstream's greeting.
pub fn warn_of_cluster(server: &mut Server) {
    if !std::mem::replace(
        &mut Passthrough::of(&mut server.extensions).has_warned_of_cluster,
        true,
    ) {
        warn!(
            "'upstream-passthrough' cannot work with a Cluster upstream: messages are relayed, but \
             data commands get an error. Send those to the Cluster itself"
        );
    }
}
