//! Keeps a subscriber's replies behind the messages that Redis would have sent it first.
//!
//! Those may still be on their way down the link. So a subscriber's request waits for a fence: an
//! UNSUBSCRIBE then loses none of them, and a PONG overtakes none. A SUBSCRIBE waits too, or it would
//! get them. One fence serves all the requests that had been read by then, until one of those does
//! something upstream that may cause a message.

use super::state::{Fenced, Handlers, session};
use crate::client::{ClientId, Kind};
use crate::command_table::{CommandId, flag};
use crate::commands::{check_publish, permission};
use crate::relay::{Reach, Relay};
use crate::resp::Argv;
use crate::server::{Server, kind_of};

/// Whether a subscriber's request has to wait before it is even checked.
#[inline]
pub fn keeps_waiting(
    server: &mut Server,
    id: ClientId,
    row: Option<CommandId>,
    argv: &Argv,
) -> bool {
    if !server.clients[id].is_subscribed() || row.is_some_and(|row| goes_up(server, id, row, argv))
    {
        return false;
    }
    // These are the commands that end subscriptions, and PING.
    let is_strict = row.is_some_and(|row| server.commands[row].has(flag::WHILE_SUBSCRIBED));
    is_behind(server, id, Kind::Channel, is_strict) || (is_strict && would_split(server, id))
}

/// Whether a change of subscriptions could now fall between the messages of another client's
/// transaction. If so, the client will be woken.
///
/// Only a reply on the link is sure to stand outside a transaction, and a request mostly runs right at
/// one. But it may have waited for something else, such as another link of a Cluster. It then takes
/// one more fence. It takes no third, since in a crowd not all get to run before the link goes on.
pub fn would_split(server: &mut Server, id: ClientId) -> bool {
    let request = server.clients[id].traffic.commands;
    if let Some((refenced, fence)) = session(server, id).refenced
        && refenced == request
    {
        return !Relay::of(server).has_passed(fence);
    }
    if !Relay::of(server).is_amid_messages() {
        return false;
    }
    let fence = Relay::of(server).fence(Reach::MainLink, Some(id));
    session(server, id).refenced = Some((request, fence));
    true
}

/// Whether a request is about to take the link. A publish's answer has its place among the messages
/// then, and a SUBSCRIBE sends its fence together with its names.
fn goes_up(server: &mut Server, id: ClientId, row: CommandId, argv: &Argv) -> bool {
    let command = server.commands[row];
    let client = &server.clients[id];
    let is_run = command.has(flag::PUBLISHES | flag::SUBSCRIBES)
        && command.takes(argv.len())
        && !client.phase.is_in_transaction()
        && permission(server, client.user, row, argv).is_ok();
    is_run && (command.has(flag::SUBSCRIBES) || is_sent(server, id, kind_of(command), argv))
}

/// Whether a publish will be sent, and not refused here.
fn is_sent(server: &mut Server, id: ClientId, kind: Kind, argv: &Argv) -> bool {
    !server.clients[id].is_in_subscribed_mode()
        && check_publish(server, kind, &argv[1]).is_ok()
        && Relay::of(server).weigh(kind, &argv[1], &argv[2]).is_ok()
}

/// Whether messages that precede the client's request may have yet to come. If so, it will be woken.
/// `kind` is that of the topics that it is about to join. If `is_strict`, the request must also
/// follow whatever the client's passed commands have seen.
pub fn is_behind(server: &mut Server, id: ClientId, kind: Kind, is_strict: bool) -> bool {
    let client = &server.clients[id];
    let bytes_in = client.traffic.bytes_in;
    let has_shards = kind == Kind::Shard || client.subscription_count(Kind::Shard) > 0;
    let reach = match has_shards && Relay::of(server).topology.is_cluster() {
        true => Reach::AllLinks,
        false => Reach::MainLink,
    };
    if let Some(last) = session(server, id).fenced
        && last.bytes_in == bytes_in
        && last.fence.reach >= reach
        && !(is_strict && last.has_passed_a_command)
    {
        return !Relay::of(server).has_passed(last.fence);
    }
    // Only its reply shows that an earlier request has run.
    if !server.is_owed_replies(id) {
        let fence = Relay::of(server).fence(reach, Some(id));
        session(server, id).fenced = Some(Fenced {
            fence,
            bytes_in,
            has_passed_a_command: false,
        });
    }
    true
}

/// Takes note that a command of the client's goes up its conduit, and will run there.
#[inline]
pub fn note_passed(server: &mut Server, id: ClientId, may_publish: bool) {
    let session = Handlers::of(&mut server.extensions).sessions.get_mut(id);
    if may_publish || session.hears_key_events {
        session.fenced = None;
    } else if let Some(fenced) = &mut session.fenced {
        fenced.has_passed_a_command = true;
    }
}
