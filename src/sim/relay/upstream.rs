//! Makes one server play all the nodes of an upstream: masters, replicas, Sentinels or a Cluster.
//!
//! Its pub/sub is shared by them all, so that there is one true order to check against. What
//! differs is how it answers, which depends on the host that a link was made to.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::scenario::Shape;
use crate::client::{ClientId, Kind, ReplyMode};
use crate::command_table::Order;
use crate::command_table::flag::SHARDED;
use crate::commands::{execute, hello_command, run_queued, start_executing, subscribe};
use crate::hash_slot::{SLOTS, slot_of};
use crate::resp::Argv;
use crate::server::{Handler, Outcome, Server};

const NODES: [&str; 3] = ["node0", "node1", "node2"];
const PORT: u16 = 6379;
/// Slots move in ranges of this many.
const RANGE: usize = 2048;
pub const SWITCH_MASTER: &[u8] = b"+switch-master";

const HANDLERS: [(&str, Handler); 8] = [
    ("hello", hello),
    ("sentinel|get-master-addr-by-name", master_address),
    ("cluster|slots", slots),
    ("cluster|nodes", nodes),
    ("spublish", spublish),
    ("ssubscribe", ssubscribe),
    ("sunsubscribe", sunsubscribe),
    ("exec", exec),
];

pub struct Upstream {
    shape: Shape,
    /// Where each link leads. The server's other clients are at no node in particular.
    pub hosts: BTreeMap<ClientId, String>,
    /// Outside a Cluster.
    master: &'static str,
    /// In a Cluster, by range of slots.
    owners: [&'static str; SLOTS / RANGE],
    removal: Option<Removal>,
    /// The nodes that have redirected a publish, and may have more of its pipeline coming. They are
    /// given no slot: if it were that one, later publishes would overtake, as with any client.
    pub redirecting: BTreeSet<String>,
}

#[derive(Clone, Copy)]
struct Removal {
    node: &'static str,
    /// Otherwise the others have only forgotten it, and it does not know.
    is_reset: bool,
}

struct NoHooks;

impl crate::server::Hooks for NoHooks {}

impl Upstream {
    pub fn install(server: &mut Server, shape: Shape) {
        server.extensions.add(
            &NoHooks,
            Self {
                shape,
                hosts: BTreeMap::new(),
                master: NODES[0],
                owners: std::array::from_fn(|range| NODES[range % NODES.len()]),
                removal: None,
                redirecting: BTreeSet::new(),
            },
        );
        for (name, handler) in HANDLERS {
            server
                .commands
                .replace_handler(name, handler, Order::AfterOwedReplies);
        }
    }

    pub fn of(server: &mut Server) -> &mut Self {
        server.extensions.get_mut().unwrap()
    }

    /// Whether what is published at `host` would reach everybody, and the other way round.
    pub fn is_fit_for_main_link(&self, host: &str) -> bool {
        match self.shape {
            Shape::Cluster => self.members().any(|member| member == host),
            _ => host == self.master,
        }
    }

    fn members(&self) -> impl Iterator<Item = &'static str> + use<> {
        let removed = self.removal.map(|removal| removal.node);
        NODES.into_iter().filter(move |&node| Some(node) != removed)
    }

    fn check_publish(&mut self, id: ClientId, channel: &[u8]) -> Result<(), Vec<u8>> {
        let verdict = self.check_slot(id, channel);
        if verdict.is_err() {
            self.redirecting.insert(self.hosts[&id].clone());
        }
        verdict
    }

    /// Refuses a shard channel at a node that does not own it.
    fn check_slot(&self, id: ClientId, channel: &[u8]) -> Result<(), Vec<u8>> {
        let slot = usize::from(slot_of(channel));
        let owner = self.owners[slot / RANGE];
        match self.hosts.get(&id) {
            Some(host) if self.shape == Shape::Cluster && host != owner => {
                Err(format!("MOVED {slot} {owner}:{PORT}").into())
            }
            _ => Ok(()),
        }
    }
}

/// Promotes a node. The old master keeps running, and a Sentinel may fail to announce it.
pub fn fail_over(server: &mut Server, random: &mut Rng) {
    Upstream::of(server).master = random.choice(NODES).unwrap();
    let Some(topic) = server.pubsub.topic(Kind::Channel, SWITCH_MASTER) else {
        return;
    };
    let listeners = Vec::from_iter(server.pubsub.subscribers(topic).map(|it| it.client));
    for id in listeners.into_iter().filter(|_| random.bool()) {
        let mut push = server.clients.confirmation(id);
        push.push(3)
            .bulk("message")
            .bulk(SWITCH_MASTER)
            .bulk("main");
        server.clients.schedule_write(id, false);
    }
}

/// Gives the slot of `channel` to some member of the Cluster.
pub fn migrate(server: &mut Server, channel: &str, random: &mut Rng) {
    let upstream = Upstream::of(server);
    let range = usize::from(slot_of(channel.as_bytes())) / RANGE;
    let owner = random.choice(Vec::from_iter(upstream.members())).unwrap();
    if !upstream.redirecting.contains(owner) {
        upstream.owners[range] = owner;
    }
    end_misplaced_subscriptions(server);
}

/// Takes a node out of the Cluster, unless one has left already. It goes on answering.
pub fn remove_node(server: &mut Server, random: &mut Rng) {
    let upstream = Upstream::of(server);
    if !upstream.redirecting.is_empty() {
        return;
    }
    let removal = *upstream.removal.get_or_insert(Removal {
        node: random.choice([NODES[0], NODES[0], NODES[1]]).unwrap(),
        is_reset: random.bool(),
    });
    let heir = upstream.members().next().unwrap();
    for owner in upstream.owners.iter_mut().filter(|it| **it == removal.node) {
        *owner = heir;
    }
    end_misplaced_subscriptions(server);
}

/// As Redis does, with a confirmation that nobody asked for.
fn end_misplaced_subscriptions(server: &mut Server) {
    for id in server.clients.select(|client| client.is_open()) {
        let names = server.pubsub.names_of(&server.clients[id], Kind::Shard);
        for name in Vec::from_iter(names.map(Vec::from)) {
            if Upstream::of(server).check_slot(id, &name).is_err() {
                leave_shard_channel(server, id, &name);
                server.clients.schedule_write(id, false);
            }
        }
    }
}

fn leave_shard_channel(server: &mut Server, id: ClientId, name: &[u8]) {
    server
        .pubsub
        .unsubscribe(&mut server.clients, id, Kind::Shard, name);
    let count = server.clients[id].subscription_count(Kind::Shard);
    let mut push = server.clients.confirmation(id);
    push.push(3).bulk("sunsubscribe").bulk(name).count(count);
}

fn hello(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let upstream = Upstream::of(server);
    let Some(host) = upstream.hosts.get(&id) else {
        return hello_command(server, id, argv);
    };
    let is_cluster = upstream.shape == Shape::Cluster;
    let mode = match is_cluster {
        true => "cluster",
        false if host.starts_with("sentinel") => "sentinel",
        false => "standalone",
    };
    let role = if is_cluster || host == upstream.master {
        "master"
    } else {
        "replica"
    };

    // The real command logs in and takes the name, and only its reply is replaced.
    server.clients[id].reply_mode = ReplyMode::Off;
    let outcome = hello_command(server, id, argv);
    server.clients[id].reply_mode = ReplyMode::On;
    outcome?;
    let mut reply = server.clients.reply(id);
    reply.map(2).bulk("mode").bulk(mode).bulk("role").bulk(role);
    Ok(())
}

fn master_address(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let master = Upstream::of(server).master;
    let mut reply = server.clients.reply(id);
    reply.array(2).bulk(master).bulk(PORT.to_string());
    Ok(())
}

/// A node's id is its host.
fn slots(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let upstream = Upstream::of(server);
    let is_reset = |removal: Removal| removal.is_reset && removal.node == upstream.hosts[&id];
    let owners = match upstream.removal.is_some_and(is_reset) {
        true => Vec::new(),
        false => upstream.owners.to_vec(),
    };
    let mut reply = server.clients.reply(id);
    reply.array(owners.len());
    for (range, owner) in owners.into_iter().enumerate() {
        reply
            .array(3)
            .count(range * RANGE)
            .count((range + 1) * RANGE - 1);
        reply.array(3).bulk(owner).integer(PORT).bulk(owner);
    }
    Ok(())
}

fn nodes(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let upstream = Upstream::of(server);
    let line = |node| {
        let myself = if node == upstream.hosts[&id] {
            "myself,"
        } else {
            ""
        };
        let range = upstream.owners.iter().position(|&owner| owner == node);
        let slot = range.map_or(String::new(), |range| format!(" {}", range * RANGE));
        format!("{node} {node}:{PORT}@1 {myself}master - 0 0 1 connected{slot}\n")
    };
    let listing = String::from_iter(upstream.members().map(line));
    server.clients.reply(id).verbatim(listing);
    Ok(())
}

fn spublish(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    Upstream::of(server).check_publish(id, &argv[1])?;
    let clients = &mut server.clients;
    let published = server
        .pubsub
        .publish(clients, Kind::Shard, &argv[1], &argv[2]);
    clients.reply(id).count(published.deliveries);
    Ok(())
}

/// A link names one channel in each request.
fn ssubscribe(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    Upstream::of(server).check_slot(id, &argv[1])?;
    subscribe(server, id, argv, Kind::Shard)
}

fn sunsubscribe(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    Upstream::of(server).check_slot(id, &argv[1])?;
    leave_shard_channel(server, id, &argv[1]);
    Ok(())
}

/// A transaction whose slot has moved is refused as a whole.
fn exec(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let transaction = start_executing(server, id)?;
    let verdict = transaction.commands().try_for_each(|(number, argv)| {
        match server.commands[number].has(SHARDED) {
            true => Upstream::of(server).check_publish(id, &argv[1]),
            false => Ok(()),
        }
    });
    if verdict.is_ok() {
        execute(server, id, &transaction, run_queued);
    }
    server.clients[id].phase.finish_executing();
    Ok(verdict?)
}
