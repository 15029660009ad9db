//! The lone Sentinel of a master that is this server itself (Redis: `sentinelCommand`).
//!
//! Only the subcommands that describe the master are here, since there is nothing to fail over to.
//! They tell a client no more than where it is, so they are in `@connection`, not in `@admin`.

use super::address::MasterAddress;
use crate::acl::Categories;
use crate::client::ClientId;
use crate::command_table::flag::ANY_STATE;
use crate::commands::help::help;
use crate::resp::Argv;
use crate::server::{Command, Handler, Outcome, Server};

pub const COMMANDS: &[Command] = &[Command::container("sentinel", SUBCOMMANDS).docs(
    "2.8.4",
    "",
    "Describes the master, as a Sentinel does.",
)];

const SUBCOMMANDS: &[Command] = &[
    report("sentinel|get-master-addr-by-name", 3, master_address).docs(
        "2.8.4",
        "master-name",
        "Gives this server's address.",
    ),
    report("sentinel|master", 3, master).docs("2.8.4", "master-name", "Describes this server."),
    report("sentinel|masters", 2, masters).docs("2.8.4", "", "Lists this server alone."),
    report("sentinel|replicas", 3, nobody).docs(
        "5.0.0",
        "master-name",
        "Lists its replicas: none.",
    ),
    report("sentinel|sentinels", 3, nobody).docs(
        "2.8.4",
        "master-name",
        "Lists the other Sentinels: none.",
    ),
    report("sentinel|ckquorum", 3, ckquorum).docs(
        "2.8.4",
        "master-name",
        "Says that the one Sentinel is a quorum.",
    ),
    report("sentinel|myid", 2, myid).docs("6.2.0", "", "Gives this Sentinel's id."),
    report("sentinel|slaves", 3, nobody).docs(
        "2.8.0",
        "master-name",
        "The older name of SENTINEL REPLICAS.",
    ),
    report("sentinel|get-primary-addr-by-name", 3, master_address).docs(
        "8.0.0",
        "master-name",
        "Valkey's name for SENTINEL GET-MASTER-ADDR-BY-NAME.",
    ),
    report("sentinel|primary", 3, master).docs(
        "8.0.0",
        "master-name",
        "Valkey's name for SENTINEL MASTER.",
    ),
    report("sentinel|primaries", 2, masters).docs(
        "8.0.0",
        "",
        "Valkey's name for SENTINEL MASTERS.",
    ),
    help("sentinel|help", "6.2.0").category(Categories::CONNECTION),
];

/// The fields of a master's description that never change here. Clients expect each of them.
const STEADY_FIELDS: [(&str, &str); 16] = [
    ("flags", "master"),
    ("link-pending-commands", "0"),
    ("link-refcount", "1"),
    ("last-ping-sent", "0"),
    ("last-ok-ping-reply", "0"),
    ("last-ping-reply", "0"),
    ("down-after-milliseconds", "30000"),
    ("info-refresh", "0"),
    ("role-reported", "master"),
    ("role-reported-time", "0"),
    ("config-epoch", "0"),
    ("num-slaves", "0"),
    ("num-other-sentinels", "0"),
    ("quorum", "1"),
    ("failover-timeout", "180000"),
    ("parallel-syncs", "1"),
];

const fn report(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::new(name, arity, handler)
        .flags(ANY_STATE)
        .category(Categories::CONNECTION)
}

/// A Sentinel may watch several masters, so each question names one. Ours has a single name.
fn check_name(server: &Server, name: &[u8]) -> Outcome {
    if name == server.config.present_as_master.as_bytes() {
        Ok(())
    } else {
        Err("ERR No such master with that name".into())
    }
}

/// `SENTINEL GET-MASTER-ADDR-BY-NAME master-name`.
///
/// The question with which a client starts. The answer is this server, or a null for another name.
fn master_address(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    if check_name(server, &argv[2]).is_err() {
        server.clients.reply(id).null_array();
        return Ok(());
    }
    let address = MasterAddress::for_client(server, id);
    let mut reply = server.clients.reply(id);
    reply.array(2).bulk(address.host);
    reply.bulk(address.port.to_string());
    Ok(())
}

/// `SENTINEL MASTER master-name`.
///
/// Describes this server as a healthy master.
fn master(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    check_name(server, &argv[2])?;
    describe_master(server, id);
    Ok(())
}

/// `SENTINEL MASTERS`.
///
/// A list of that one description. Some libraries ask this instead of asking by name.
fn masters(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    server.clients.reply(id).array(1);
    describe_master(server, id);
    Ok(())
}

/// A map in which even the numbers are strings, as a Sentinel has them.
fn describe_master(server: &mut Server, id: ClientId) {
    let address = MasterAddress::for_client(server, id);
    let mut reply = server.clients.reply(id);
    reply.map(4 + STEADY_FIELDS.len());
    reply.bulk("name").bulk(&server.config.present_as_master);
    reply.bulk("ip").bulk(address.host);
    reply.bulk("port").bulk(address.port.to_string());
    reply.bulk("runid").bulk(&server.run_id);
    for (field, value) in STEADY_FIELDS {
        reply.bulk(field).bulk(value);
    }
}

/// `SENTINEL REPLICAS master-name`, `SENTINEL SENTINELS master-name`.
///
/// Clients ask in order to learn of more servers, and there are none.
fn nobody(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    check_name(server, &argv[2])?;
    server.clients.reply(id).array(0);
    Ok(())
}

/// `SENTINEL CKQUORUM master-name`.
///
/// Health checks ask whether a failover could be agreed on. A lone Sentinel is its own quorum.
fn ckquorum(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    check_name(server, &argv[2])?;
    let verdict = "OK 1 usable Sentinels. Quorum and failover authorization can be reached";
    server.clients.reply(id).status(verdict);
    Ok(())
}

/// `SENTINEL MYID`.
///
/// The run ID.
fn myid(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    server.clients.reply(id).bulk(&server.run_id);
    Ok(())
}
