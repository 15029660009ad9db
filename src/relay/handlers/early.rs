//! A transaction that publishes, and also changes its client's subscriptions.
//!
//! Each of its messages is for those who are subscribed at that point of the transaction. So EXEC
//! delivers them itself, *early*, and the link's copies are dropped. To keep the
//! upstream's order, it runs the moment that they are answered.
//!
//! In a Cluster that can be so for only one *group*: the plain publishes, or those of one slot. The
//! group that concerns the client is sent last, once the messages of the others have come down.

use super::deliver::deliver;
use super::state::session;
use super::store;
use crate::client::{ClientId, Kind, Transaction};
use crate::command_table::flag::{PUBLISHES, PUBSUB, SHARDED, WHILE_SUBSCRIBED};
use crate::hash_slot::{Slot, slot_of};
use crate::relay::Relay;
use crate::server::{Server, kind_of};

/// The publishes that EXEC is to deliver, by their numbers among the transaction's publishes.
pub fn choose(server: &mut Server, id: ClientId, transaction: &Transaction) -> Vec<u64> {
    let mut changes_plain = false;
    let mut changes_shards = false;
    for (number, _) in transaction.commands() {
        let row = server.commands[number];
        let changes = row.has(PUBSUB) && row.has(WHILE_SUBSCRIBED);
        changes_plain |= changes && !row.has(SHARDED);
        changes_shards |= changes && row.has(SHARDED);
    }
    if !changes_plain && !changes_shards {
        return Vec::new();
    }

    let is_cluster = Relay::of(server).topology.is_cluster();
    let mut groups = Vec::new();
    let mut chosen = None;
    for (number, argv) in transaction.commands() {
        if !server.commands[number].has(PUBLISHES) {
            continue;
        }
        let kind = kind_of(server.commands[number]);
        let channel = &argv[1];
        let group = match kind {
            _ if !is_cluster => Group::Main,
            Kind::Shard => Group::Slot(slot_of(channel)),
            _ if store::rule_for(server, kind, channel).is_some() => Group::Kept,
            _ => Group::Main,
        };
        // SSUBSCRIBE fails in a transaction, so a client can only leave a shard channel.
        let concerns_client = match group {
            Group::Main => changes_plain || !is_cluster,
            Group::Slot(_) => changes_shards && has_shard_channel(server, id, channel),
            Group::Kept => false,
        };
        if concerns_client {
            chosen.get_or_insert(group);
        }
        groups.push(group);
    }
    let numbered = (0..).zip(groups);
    let own = numbered.filter(|&(_, group)| Some(group) == chosen);
    own.map(|(number, _)| number).collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Group {
    Main,
    Slot(Slot),
    /// A Cluster's history: these go up one link, and their messages come down another.
    Kept,
}

fn has_shard_channel(server: &mut Server, id: ClientId, channel: &[u8]) -> bool {
    let mut receivers = server.pubsub.receivers(Kind::Shard, channel);
    receivers.any(|receiver| receiver.client == id)
}

/// Leaves the delivery to the link after all, unless the echoes are the next messages to come. That
/// happens if the upstream has refused MULTI, or if EXEC could not run at once.
pub fn confirm(server: &mut Server, id: ClientId) {
    let Some(answers) = &session(server, id).answers else {
        return;
    };
    let is_accepted = |&&number: &&u64| answers.is_accepted(number);
    let count = answers.early.iter().filter(is_accepted).count();
    if !Relay::of(server).may_deliver_early(id, count)
        && let Some(answers) = &mut session(server, id).answers
    {
        answers.early.clear();
    }
}

pub fn deliver_early(server: &mut Server, kind: Kind, channel: &[u8], payload: &[u8]) {
    deliver(server, kind, channel, payload);
    Relay::of(server).delivered_early(kind, channel, payload);
}
