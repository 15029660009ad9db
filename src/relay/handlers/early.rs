//! A transaction that publishes, and also changes its client's subscriptions.
//!
//! Each of its messages is for those who are subscribed at that point of the transaction. So EXEC
//! delivers them itself, *early*, and the link's copies are dropped. To keep the
//! upstream's order, it runs the moment that they are answered.
//!
//! In a Cluster each *group* is answered at a moment of its own: the plain publishes, and those of
//! each slot. So the groups that concern the client are sent one at a time, once the messages of the
//! others have come down. EXEC runs with the last, and each before that is [run ahead](run_ahead).

use std::collections::{BTreeMap, BTreeSet};

use super::answers::Answers;
use super::deliver::{count_receivers, deliver};
use super::state::session;
use super::store;
use crate::client::{ClientId, Kind, Transaction};
use crate::command_table::CommandId;
use crate::command_table::flag::{PUBLISHES, PUBSUB, SHARDED, WHILE_SUBSCRIBED};
use crate::commands::permission;
use crate::hash_slot::{Slot, slot_of};
use crate::relay::Relay;
use crate::resp::Argv;
use crate::server::{Server, kind_of};

/// The groups that concern the client, by their numbers among the transaction's publishes. The first
/// is the one for EXEC to deliver.
pub fn choose(server: &mut Server, id: ClientId, transaction: &Transaction) -> Vec<Vec<u64>> {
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
    let mut groups = BTreeMap::<Group, Vec<u64>>::new();
    let mut chosen = BTreeSet::new();
    for (number, (row, argv)) in (0..).zip(publishes_in(server, transaction)) {
        let kind = kind_of(server.commands[row]);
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
            chosen.insert(group);
        }
        groups.entry(group).or_default().push(number);
    }
    groups.retain(|group, _| chosen.contains(group));
    groups.into_values().collect()
}

pub fn publishes_in<'a>(
    server: &Server,
    transaction: &'a Transaction,
) -> Vec<(CommandId, Argv<'a>)> {
    let publishes = |&(number, _): &(CommandId, Argv)| server.commands[number].has(PUBLISHES);
    transaction.commands().filter(publishes).collect()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    /// It comes first, since only a slot's group can be run ahead.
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

/// Delivers a slot's group that has just been answered, while EXEC has to wait for others. The client
/// leaves that slot's channels where the transaction says so, but is not told yet.
pub fn run_ahead(server: &mut Server, id: ClientId, transaction: &Transaction) {
    confirm(server, id);
    let group = std::mem::take(&mut answers_of(server, id).early);
    let Some(&first) = group.first() else { return };
    let (_, first) = &publishes_in(server, transaction)[first as usize];
    let slot = slot_of(&first[1]);
    let mut number = 0;
    for (row, argv) in transaction.commands() {
        let command = server.commands[row];
        let is_allowed =
            |server: &mut Server| permission(server, server.clients[id].user, row, &argv).is_ok();
        if command.has(PUBLISHES) {
            if group.binary_search(&number).is_ok() && answers_of(server, id).is_accepted(number) {
                let receivers = count_receivers(server, Kind::Shard, &argv[1]);
                answers_of(server, id).note_early_receivers(number, 1, receivers);
                deliver_early(server, id, Kind::Shard, &argv[1], &argv[2]);
            }
            number += 1;
        } else if command.name == "sunsubscribe" && is_allowed(server) {
            leave_ahead(server, id, &argv, slot);
        }
    }
}

fn leave_ahead(server: &mut Server, id: ClientId, argv: &Argv, slot: Slot) {
    let mut names = Vec::from_iter(argv.from(1));
    if names.is_empty() {
        names.extend(server.pubsub.names_of(&server.clients[id], Kind::Shard));
    }
    names.retain(|name| slot_of(name) == slot);
    for name in Vec::from_iter(names.into_iter().map(Box::<[u8]>::from)) {
        if has_shard_channel(server, id, &name) {
            let clients = &mut server.clients;
            server.pubsub.unsubscribe(clients, id, Kind::Shard, &name);
            answers_of(server, id).left.push(name);
        }
    }
}

/// Gives the client back the channels that it has left ahead, so that EXEC can confirm leaving them.
pub fn rejoin(server: &mut Server, id: ClientId) {
    let answers = session(server, id).answers.as_mut();
    for name in answers.map_or_else(Vec::new, |it| std::mem::take(&mut it.left)) {
        server
            .pubsub
            .subscribe(&mut server.clients, id, Kind::Shard, &name);
    }
}

pub fn answers_of(server: &mut Server, id: ClientId) -> &mut Answers {
    session(server, id).answers.get_or_insert_default()
}

pub fn deliver_early(
    server: &mut Server,
    id: ClientId,
    kind: Kind,
    channel: &[u8],
    payload: &[u8],
) {
    deliver(server, kind, channel, payload);
    Relay::of(server).delivered_early(id, kind, channel, payload);
}
