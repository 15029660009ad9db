//! A Cluster of one node that holds every slot (Redis: `clusterCommand`).
//!
//! Only the subcommands that describe a Cluster are here. The node and its shard both go by the
//! server's run id.

use super::address::Announced;
use crate::acl::Categories;
use crate::client::{ClientId, Reply};
use crate::command_table::flag::{ADMIN, ANY_STATE, FAST, STALE};
use crate::commands::arguments::{error_about, integer};
use crate::commands::help::help_command;
use crate::config::PresentAs;
use crate::hash_slot::{SLOTS, slot_of};
use crate::resp::Argv;
use crate::server::{Command, Handler, Outcome, Server};

const LAST_SLOT: usize = SLOTS - 1;

pub const COMMANDS: &[Command] = &[
    Command::container("cluster", SUBCOMMANDS).docs("3.0.0", "", "Describes the Cluster."),
    routing("readonly").docs("3.0.0", "", "Allows reads from replicas. There are none."),
    routing("readwrite").docs("3.0.0", "", "Undoes READONLY."),
    routing("asking")
        .flags(FAST)
        .docs("3.0.0", "", "Follows a redirection. None is ever sent."),
];

const SUBCOMMANDS: &[Command] = &[
    report("cluster|slots", 2, slots).docs("3.0.0", "", "Says that this node serves every slot."),
    report("cluster|shards", 2, shards).docs("7.0.0", "", "Says the same, by shard."),
    report("cluster|nodes", 2, nodes).docs("3.0.0", "", "Says the same, as a line of text."),
    report("cluster|info", 2, info).docs("3.0.0", "", "Says that the Cluster is whole."),
    report("cluster|myid", 2, myid)
        .tips("")
        .docs("3.0.0", "", "Gives this node's id."),
    report("cluster|myshardid", 2, myid).docs("7.2.0", "", "Gives its shard's id."),
    report("cluster|keyslot", 3, keyslot).tips("").docs(
        "3.0.0",
        "key",
        "Gives the slot of a key or a shard channel.",
    ),
    report("cluster|replicas", 3, replicas)
        .flags(ADMIN | ANY_STATE)
        .docs("5.0.0", "node-id", "Lists this node's replicas: none."),
    report("cluster|slaves", 3, replicas)
        .flags(ADMIN | ANY_STATE)
        .docs("3.0.0", "node-id", "The older name of CLUSTER REPLICAS."),
    report("cluster|links", 2, links).docs("7.0.0", "", "Lists the links to other nodes: none."),
    report("cluster|countkeysinslot", 3, countkeysinslot)
        .flags(STALE)
        .tips("")
        .docs("3.0.0", "slot", "Counts the keys in a slot: none."),
    report("cluster|getkeysinslot", 4, getkeysinslot)
        .flags(STALE)
        .docs("3.0.0", "slot count", "Lists the keys in a slot: none."),
    Command::new("cluster|help", 2, cluster_help)
        .flags(ANY_STATE)
        .docs("5.0.0", "", "Prints this help."),
];

/// The row of a subcommand that describes the Cluster.
const fn report(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::new(name, arity, handler)
        .flags(ANY_STATE)
        .tips("nondeterministic_output")
}

/// The row of a command that would change where a client's requests may run.
const fn routing(name: &'static str) -> Command {
    Command::new(name, 1, routing_command)
        .flags(ANY_STATE | FAST)
        .category(Categories::CONNECTION)
}

/// Clients that adapt to their server learn from this error that it stands alone.
fn check_enabled(server: &Server) -> Outcome {
    if server.config.present_as == PresentAs::Cluster {
        Ok(())
    } else {
        Err("ERR This instance has cluster support disabled".into())
    }
}

/// `READONLY`, `READWRITE`, `ASKING` (Redis: `readonlyCommand` and its like).
///
/// With one node, there is no routing for them to change.
fn routing_command(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    check_enabled(server)?;
    server.clients.reply(id).ok();
    Ok(())
}

/// `CLUSTER SLOTS`.
///
/// One range with every slot, served by this node. Clients build their routing table from it.
fn slots(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    check_enabled(server)?;
    let node = Announced::to(server, id);
    let mut reply = server.clients.reply(id);
    // A range is its first slot, its last, and then its nodes. A node is a host, a port, an id and
    // its other names.
    reply.array(1).array(3).count(0).count(LAST_SLOT);
    reply.array(4);
    reply.bulk_or_null(node.endpoint.as_deref().map(str::as_bytes));
    reply.integer(node.port).bulk(&server.run_id);
    write_other_names(&mut reply, &node);
    Ok(())
}

/// The names of a node that are not its endpoint.
fn write_other_names(reply: &mut Reply, node: &Announced) {
    let mut names = vec![("ip", &node.ip), ("hostname", &node.hostname)];
    names.retain(|&(_, name)| !name.is_empty() && Some(name) != node.endpoint.as_ref());
    reply.map(names.len());
    for (kind, name) in names {
        reply.bulk(kind).bulk(name);
    }
}

/// `CLUSTER SHARDS`.
///
/// The newer form of CLUSTER SLOTS: one shard, of one node.
fn shards(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    check_enabled(server)?;
    let node = Announced::to(server, id);
    let has_hostname = !node.hostname.is_empty();
    let port_field = if node.is_tls { "tls-port" } else { "port" };

    let mut reply = server.clients.reply(id);
    reply.array(1).map(2);
    reply.bulk("slots").array(2).count(0).count(LAST_SLOT);
    reply.bulk("nodes").array(1);
    reply.map(7 + usize::from(has_hostname));
    reply.bulk("id").bulk(&server.run_id);
    reply.bulk(port_field).integer(node.port);
    reply.bulk("ip").bulk(&node.ip);
    reply
        .bulk("endpoint")
        .bulk(node.endpoint.unwrap_or_default());
    if has_hostname {
        reply.bulk("hostname").bulk(&node.hostname);
    }
    reply.bulk("role").bulk("master");
    reply.bulk("replication-offset").count(0);
    reply.bulk("health").bulk("online");
    Ok(())
}

/// `CLUSTER NODES`.
///
/// The same again, as a line of Redis's `nodes.conf`.
fn nodes(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    check_enabled(server)?;
    let node = Announced::to(server, id);
    // After the `@` comes the port on which nodes talk to each other. There is none.
    let mut address = format!("{}:{}@0", node.ip, node.port);
    if !node.hostname.is_empty() {
        address = format!("{address},{}", node.hostname);
    }
    let node_id = &server.run_id;
    let line = format!("{node_id} {address} myself,master - 0 0 0 connected 0-{LAST_SLOT}\n");
    server.clients.reply(id).verbatim(line);
    Ok(())
}

/// `CLUSTER INFO`.
///
/// Clients wait for `cluster_state:ok` before they send anything else.
fn info(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    check_enabled(server)?;
    let counts = [
        ("slots_assigned", SLOTS),
        ("slots_ok", SLOTS),
        ("slots_pfail", 0),
        ("slots_fail", 0),
        ("known_nodes", 1),
        ("size", 1),
        ("current_epoch", 0),
        ("my_epoch", 0),
        ("stats_messages_sent", 0),
        ("stats_messages_received", 0),
    ];
    let mut text = String::from("cluster_state:ok\r\n");
    for (name, count) in counts {
        text += &format!("cluster_{name}:{count}\r\n");
    }
    server.clients.reply(id).verbatim(text);
    Ok(())
}

/// `CLUSTER MYID`, `CLUSTER MYSHARDID`.
///
/// The run ID serves as both, so a restart looks like a new node.
fn myid(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    check_enabled(server)?;
    server.clients.reply(id).bulk(&server.run_id);
    Ok(())
}

/// `CLUSTER KEYSLOT key` (Redis: `keyHashSlot`).
///
/// The slot that a key or a shard channel hashes to.
fn keyslot(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    check_enabled(server)?;
    server.clients.reply(id).integer(slot_of(&argv[2]));
    Ok(())
}

/// `CLUSTER REPLICAS node-id`.
///
/// This node has none, and there is no other node.
fn replicas(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    check_enabled(server)?;
    if argv[2] != *server.run_id.as_bytes() {
        return Err(error_about("ERR Unknown node ", &argv[2], ""));
    }
    server.clients.reply(id).array(0);
    Ok(())
}

/// `CLUSTER LINKS`.
///
/// Empty, as there is no other node to be linked to.
fn links(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    check_enabled(server)?;
    server.clients.reply(id).array(0);
    Ok(())
}

/// `CLUSTER COUNTKEYSINSLOT slot`.
///
/// Zero for every valid slot.
fn countkeysinslot(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    check_enabled(server)?;
    if !is_slot(integer(&argv[2])?) {
        return Err("ERR Invalid slot".into());
    }
    server.clients.reply(id).count(0);
    Ok(())
}

/// `CLUSTER GETKEYSINSLOT slot count`.
///
/// Empty for every valid slot.
fn getkeysinslot(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    check_enabled(server)?;
    let slot = integer(&argv[2])?;
    let count = integer(&argv[3])?;
    if !is_slot(slot) || count < 0 {
        return Err("ERR Invalid slot or number of keys".into());
    }
    server.clients.reply(id).array(0);
    Ok(())
}

fn is_slot(number: i64) -> bool {
    (0..SLOTS as i64).contains(&number)
}

/// `CLUSTER HELP`.
///
/// As in Redis, even the help is refused by a server that stands alone.
fn cluster_help(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    check_enabled(server)?;
    help_command(server, id, argv)
}
