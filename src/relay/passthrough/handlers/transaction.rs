//! Transactions that go upstream whole: those with a passed command, or after a WATCH.
//!
//! MULTI is sent when the first passed command comes, and each of those is then queued by the
//! upstream. The core queues our own commands, which are sent on before the next passed one, or at
//! EXEC. So a PUBLISH runs upstream, in its place, and its message comes down the link.

use super::access;
use super::connection::database;
use super::counts::{is_list, replies_for};
use super::forward::{
    first_word, is_in_use, pass, row_of, run_in_passing, run_in_turn, run_locally, send,
    wait_until_ready,
};
use super::info::concerns_data;
use super::publish::{borrow, check, note_loan, receivers, weigh};
use super::settings::{check_protected, is_all_data};
use super::tracking::{note_tracking, redirect_position};
use crate::client::{ClientId, Kind, Reason, Transaction, Wait};
use crate::command_table::{CommandId, flag};
use crate::commands::{NAME_LABEL, aborted_because, printable, recheck};
use crate::relay::handlers::counts::{Request, list_only_here};
use crate::relay::passthrough::catalog::{Entry, Facts, parent_of};
use crate::relay::passthrough::conduit::{Expect, Multi, Patience, Queued};
use crate::relay::passthrough::markers::{mark_transaction, try_marker};
use crate::relay::passthrough::opening::LATER;
use crate::relay::passthrough::state::{conduit_of, sender};

use crate::relay::Keep;
use crate::relay::handlers::{note_passed, store};
use crate::relay::{Echo, Loan, Relay};
use crate::resp::Argv;
use crate::server::{Outcome, Server, Stop, kind_of};

/// In the place of a row, for a command that has none.
const PASSED: CommandId = CommandId::MAX;

/// `MULTI`. Whether the upstream takes part is not known yet.
pub fn multi(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    if server.clients[id].phase.is_in_transaction() {
        return pass_misplaced(server, id, argv);
    }
    abandon_if_refused(server, id);
    if conduit_of(server, id).is_some() {
        let requests = server.clients[id].traffic.commands;
        sender(server, id).drop_unused_caching(requests);
    }
    run_in_passing(server, id, argv)
}

/// `DISCARD`.
pub fn discard(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    run_in_passing(server, id, argv)?;
    abandon(server, id);
    Ok(())
}

/// `WATCH key...`.
pub fn watch(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    if let Err(refusal) = access::check(server, id, Facts::named("watch"), argv) {
        spoil(server, id);
        return Err(refusal);
    }
    if server.clients[id].phase.is_in_transaction() {
        return pass_misplaced(server, id, argv);
    }
    abandon_if_refused(server, id);
    pass(server, id, argv, Expect::Reply)?;
    set_watching(server, id, true);
    Ok(())
}

/// The core keeps no keys for this, but its note shows when it has ended the watch.
fn set_watching(server: &mut Server, id: ClientId, is_watching: bool) {
    sender(server, id).is_watching = is_watching;
    server.clients[id].watched_keys = is_watching.then(Box::default);
}

/// An EXEC that the core refuses ends the transaction and the watch, and reaches no handler of ours.
fn abandon_if_refused(server: &mut Server, id: ClientId) {
    let is_watching = conduit_of(server, id).is_some_and(|conduit| conduit.is_watching);
    if has_multi(server, id) || (is_watching && server.clients[id].watched_keys.is_none()) {
        abandon(server, id);
    }
}

/// MULTI or WATCH inside a transaction is an error, after which Redis goes on and Valkey aborts.
/// So the transaction moves upstream, and the server there decides.
fn pass_misplaced(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let outcome = wait_until_ready(server, id).and_then(|()| catch_up(server, id));
    if let Err(Stop::Error(_)) = outcome {
        spoil(server, id);
    }
    outcome?;
    let row = row_of(server, argv);
    let name = server.commands[row].name;
    send(server, id, first_word(name, argv), argv, Expect::Reply);
    Ok(())
}

/// Makes the client's EXEC fail, if it is in a transaction.
fn spoil(server: &mut Server, id: ClientId) {
    if let Some(queue) = server.clients[id].phase.queuing() {
        queue.spoil();
    }
}

/// `UNWATCH`. Pools send it on every connection, so it opens no conduit.
pub fn unwatch(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    if server.clients[id].phase.is_executing() || !is_in_use(server, id) {
        return run_in_turn(server, id, argv);
    }
    pass(server, id, argv, Expect::Reply)?;
    set_watching(server, id, false);
    Ok(())
}

/// `EXEC`.
pub fn exec(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    if argv.resumed_at().is_some() || !goes_upstream(server, id) {
        // The store has no say in this transaction, so it has not allowed a list.
        list_only_here(server, id, true);
        return run_in_turn(server, id, argv);
    }
    let queue = server.clients[id].phase.transaction();
    if queue.is_some_and(Transaction::is_spoilt) {
        abandon(server, id);
        return run_locally(server, id, argv);
    }
    let outcome = prepare_exec(server, id);
    if let Err(Stop::Retry(until)) = outcome {
        return Err(Stop::Retry(until));
    }
    server.clients[id].phase.discard_transaction();
    if let Err(Stop::Error(cause)) = outcome {
        abandon(server, id);
        return Err(aborted_because(&cause).into());
    }
    let queued = std::mem::take(queued(server, id));
    let items = Box::new(queued.items);
    send(server, id, b"EXEC", argv, Expect::Exec(items));
    let may_publish = queued.commands.has(flag::PUBLISHES) || !queued.side_echo.scripts.is_empty();
    note_passed(server, id, may_publish);
    if let Ok(loan) = outcome {
        note_loan(server, id, loan);
    }
    set_watching(server, id, false);
    let conduit = sender(server, id);
    conduit.multi = Multi::Closed;
    // It may hold a script.
    conduit.patience = conduit.patience.max(Patience::Slow);
    Ok(())
}

/// Makes a passed command, which is about to be sent, a part of the client's transaction.
pub fn join(
    server: &mut Server,
    id: ClientId,
    argv: &Argv,
    may_write: bool,
    echo: Echo,
) -> Outcome {
    catch_up(server, id)?;
    let limit = server.clients.limits.query;
    let queued = queued(server, id);
    queued.items.push(Expect::Reply, true);
    queued.commands.push(PASSED, 0, argv);
    queued.may_write |= may_write;
    queued.side_echo += echo;
    if queued.commands.size() > limit {
        server.clients.evict(id, Reason::QueryLimit, limit);
    }
    Ok(())
}

fn has_multi(server: &mut Server, id: ClientId) -> bool {
    let conduit = conduit_of(server, id);
    conduit.is_some_and(|conduit| !matches!(conduit.multi, Multi::Closed))
}

fn abandon(server: &mut Server, id: ClientId) {
    if conduit_of(server, id).is_some() {
        sender(server, id).abandon_transaction();
        set_watching(server, id, false);
    }
}

fn queued(server: &mut Server, id: ClientId) -> &mut Queued {
    match &mut sender(server, id).multi {
        Multi::Open(queued) => queued,
        _ => unreachable!("the transaction has been opened"),
    }
}

fn goes_upstream(server: &mut Server, id: ClientId) -> bool {
    let conduit = conduit_of(server, id);
    let is_watching = conduit.is_some_and(|conduit| conduit.is_watching);
    let has_begun = is_watching || has_multi(server, id);
    let Some(queue) = server.clients[id].phase.transaction() else {
        return false;
    };
    let is_about_data = |(number, argv)| is_about_data(server.commands[number].name, &argv);
    let asks_about_data = |(number, argv)| match server.commands[number].name {
        "info" => concerns_data(&argv),
        "select" => database(&argv).is_some_and(|db| db >= server.config.databases),
        name => name == "role" || is_list(name),
    };
    let can_go = |(number, argv)| runs_upstream(server.commands[number].name, &argv);
    has_begun
        || queue.commands().any(is_about_data)
        || (queue.commands().any(asks_about_data) && queue.commands().all(can_go))
}

/// Whether the upstream can run a command of our own table in our stead.
fn runs_upstream(name: &str, argv: &Argv) -> bool {
    match name {
        "publish" | "spublish" | "select" | "client|setname" | "client|getname" => true,
        "ping" | "echo" | "time" | "unwatch" | "info" | "role" => true,
        "pubsub|numpat" => true,
        _ if Request::named(name).is_some() => true,
        _ => is_about_data(name, argv) || parent_of(name) == "command",
    }
}

/// Whether a command of our own table is the upstream's to answer.
fn is_about_data(name: &str, argv: &Argv) -> bool {
    match name {
        "dbsize" | "flushdb" | "flushall" | "module|list" => true,
        "client|caching" | "client|getredir" | "client|trackinginfo" => true,
        "client|tracking" => redirect_position(argv).is_none(),
        "config|get" => is_all_data(argv.from(2)),
        "config|set" => is_all_data(argv.from(2).step_by(2)),
        _ => false,
    }
}

/// Takes the transaction up to the point where only EXEC is left to send. Gives the loan for
/// its messages.
fn prepare_exec(server: &mut Server, id: ClientId) -> Result<Loan, Stop> {
    wait_until_ready(server, id)?;
    catch_up(server, id)?;
    let may_write = queued(server, id).may_write;
    if server.is_paused_for(may_write) {
        return Err(Stop::Retry(Wait::Unpause));
    }
    if let Some(obstacle) = queued(server, id).obstacle.take() {
        return Err(obstacle.into());
    }
    let commands = std::mem::take(&mut queued(server, id).commands);
    let outcome = weigh_all(server, id, &commands)
        .and_then(|echo| Ok((echo, replies_for(server, id, &commands)?)));
    queued(server, id).commands = commands;
    let (mut echo, replies) = outcome?;
    queued(server, id).items.set_replacements(replies);
    echo += queued(server, id).side_echo.clone();
    let loan = borrow(server, id, echo)?;
    if let Err(refusal) = recheck_all(server, id) {
        Relay::of(server).repay(loan);
        return Err(refusal);
    }
    Ok(loan)
}

/// What a transaction's publishes bring down the link, as the relay is subscribed by now.
fn weigh_all(server: &mut Server, id: ClientId, commands: &Transaction) -> Result<Echo, Stop> {
    let own = commands.commands().filter(|&(number, _)| number != PASSED);
    let own = own.map(|(number, argv)| (server.commands[number], argv));
    let own = Vec::from_iter(own.filter(|(command, _)| command.has(flag::PUBLISHES)));
    let publishes = own.iter().map(|(command, argv)| (kind_of(command), argv));
    weigh(server, id, &Vec::from_iter(publishes))
}

/// The rules may have changed. The upstream cannot be told to skip one command, so none runs.
fn recheck_all(server: &mut Server, id: ClientId) -> Outcome {
    let commands = std::mem::take(&mut queued(server, id).commands);
    for (number, argv) in commands.commands() {
        if number != PASSED {
            recheck(server, id, number, &argv)?;
        } else if let Entry::Listed(facts) = access::entry_for(server, &argv) {
            access::check(server, id, Some(facts), &argv)?;
        } else {
            access::check(server, id, None, &argv)?;
        }
    }
    queued(server, id).commands = commands;
    Ok(())
}

/// Opens the transaction upstream if need be, and moves there what the core has queued.
fn catch_up(server: &mut Server, id: ClientId) -> Outcome {
    open(server, id)?;
    let queue = server.clients[id].phase.queuing().expect("it is queuing");
    if queue.len() == 0 {
        return Ok(());
    }
    let taken = std::mem::take(queue);
    if taken.is_spoilt() {
        queue.spoil();
    }
    for (number, argv) in taken.commands() {
        let command = server.commands[number];
        match meaning(server, id, number, &argv) {
            Ok(expect) => {
                let answer = encode_queued(server, id, command.name, &argv);
                // The client has had its QUEUED. If the upstream refuses it, EXEC will say so.
                sender(server, id).awaited.push(answer, false);
                let queued = queued(server, id);
                queued.items.push(expect, true);
                queued.commands.push(number, command.flags, &argv);
                queued.may_write |= command.has(flag::PUBLISHES | flag::WRITE);
            }
            Err(Stop::Error(error)) => _ = queued(server, id).obstacle.get_or_insert(error.into()),
            Err(_) => unreachable!("a check does not wait"),
        }
    }
    Ok(())
}

/// A publish that the upstream is to keep goes as a call of the script that does so. Returns
/// what the upstream's QUEUED answers.
fn encode_queued(server: &mut Server, id: ClientId, name: &'static str, argv: &Argv) -> Expect {
    let rule = (name == "publish").then(|| store::rule_for(server, Kind::Channel, &argv[1]));
    let conduit = sender(server, id);
    let Some(rule) = rule.flatten() else {
        conduit.encode(first_word(name, argv), argv.from(1));
        return Expect::Ignored;
    };
    let keep = Keep::new(&argv[1], rule);
    let words = keep.words([&argv[2]]);
    conduit.encode(words[0], words[1..].iter().copied());
    Expect::Keeping
}

/// Sends MULTI. Behind one that is refused, commands would run one by one. So we wait to hear that
/// the upstream takes it, the first time.
fn open(server: &mut Server, id: ClientId) -> Outcome {
    let is_subscribed = server.clients[id].is_subscribed();
    let conduit = sender(server, id);
    match &conduit.multi {
        Multi::Open(queued) => {
            if is_subscribed && queued.items.len() == 0 {
                mark_transaction(server, id);
            }
            Ok(())
        }
        Multi::Asked => Err(LATER),
        Multi::Refused(error) => Err(error.clone().into()),
        Multi::Closed => {
            conduit.is_in_use = true;
            if is_subscribed && conduit.hold.is_tracking {
                conduit.start_beacons();
            }
            let awaits_marker = is_subscribed && try_marker(server, id);
            let conduit = sender(server, id);
            conduit.caching = None;
            conduit.send(&[b"MULTI"], Expect::Multi);
            conduit.multi = match conduit.takes_multi && !awaits_marker {
                true => Multi::Open(Box::default()),
                false => Multi::Asked,
            };
            open(server, id)
        }
    }
}

/// What the upstream's reply to a command of our own will mean, if it can run there in our stead.
fn meaning(
    server: &mut Server,
    id: ClientId,
    number: CommandId,
    argv: &Argv,
) -> Result<Expect, Stop> {
    if server.commands[number].name == "client|tracking" {
        note_tracking(server, id, argv);
    }
    Ok(match server.commands[number].name {
        "publish" | "spublish" => {
            let kind = kind_of(server.commands[number]);
            check(server, kind, argv)?;
            receivers(server, kind, argv)
        }
        "client|tracking" if is_about_data("client|tracking", argv) => Expect::Reply,
        "select" => Expect::Select(database(argv).ok_or("ERR DB index is out of range")?),
        "client|getredir" | "client|trackinginfo" => Expect::TrackingState,
        "client|setname" => Expect::SetName(printable(NAME_LABEL, &argv[2])?),
        "config|set" if runs_upstream("config|set", argv) => {
            check_protected(server, id, argv)?;
            Expect::Reply
        }
        name if Request::named(name).is_some() => Expect::Replaced(Vec::new()),
        name if runs_upstream(name, argv) => Expect::Reply,
        name => {
            let reason = "concerns the relay itself, and can't be in a transaction with data";
            return Err(format!("ERR '{name}' {reason}").into());
        }
    })
}
