//! Publishes that go up a conduit and not the link.
//!
//! Their messages still come down the link, which the upstream cuts if it falls behind. So they are
//! held to the link's limits, and borrow room in its window. So do scripts, which may publish, and
//! writes whose keyspace events the link may carry. The links of other relays carry them too, so a
//! message takes room even if nobody listens here.

use super::forward::{owes, pass, patience_for, run_locally, wait_until_ready};
use crate::acl::Categories;
use crate::client::{ClientId, Kind};
use crate::relay::handlers::check_publish;
use crate::relay::handlers::counts::PassedPublish;
use crate::relay::handlers::{store, wait_for_folding};
use crate::relay::passthrough::catalog::Facts;
use crate::relay::passthrough::conduit::{Expect, Patience};
use crate::relay::passthrough::opening::LATER;
use crate::relay::passthrough::state::sender;
use crate::relay::{Echo, Keep, Limit, Loan, Relay, Script, frame_cost};
use crate::resp::Argv;
use crate::server::{Outcome, Server, Stop};

/// What a keyspace event takes beside its key: the rest of the channel's name, and the event's.
const EVENT_BYTES: usize = 32;

/// `PUBLISH channel message`, `SPUBLISH`.
///
/// Behind a passed command that has no reply yet, it takes the conduit too. So the message cannot
/// overtake the write that it announces, and the pipeline need not stop.
pub fn publish(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    if !owes(server, id) {
        // The replies may have come while it waited for room.
        Relay::of(server).withdraw(id);
        return run_locally(server, id, argv);
    }
    // Only the link gives a subscriber its own message right behind the count.
    // One that the upstream is to keep needs the rights of the relay's user.
    let is_kept = store::rule_for(server, kind, &argv[1]).is_some();
    if !Relay::of(server).topology.is_up() || server.clients[id].is_subscribed() || is_kept {
        return Err(LATER);
    }
    check(server, kind, argv)?;
    let echo = weigh(server, id, &[(kind, argv)])?;
    wait_until_ready(server, id)?;
    let loan = borrow(server, id, echo)?;
    let expect = receivers(server, kind, argv);
    pass(server, id, argv, expect)?;
    note_loan(server, id, loan);
    Relay::of(server).count_forwarded();
    Ok(())
}

/// Whether a data command's arguments can tell of something that will come down a link.
#[inline]
pub fn may_echo(server: &Server, facts: &Facts) -> bool {
    facts.categories.contains(Categories::SCRIPTING)
        || (hears_key_events(server) && facts.may_write())
}

#[inline]
fn hears_key_events(server: &Server) -> bool {
    let relay = Relay::find(server).expect("the server is a relay");
    relay.subscriptions.topics.counts.hearing_key_events > 0
}

/// What a data command for which [`may_echo`] holds may bring.
pub fn echo_of(server: &mut Server, facts: &Facts, argv: &Argv) -> Echo {
    if facts.runs_script() {
        return echo_of_call(server, facts, argv);
    }
    if facts.name == "script|load" {
        Relay::of(server).silent_scripts.read(&argv[2]);
    }
    // One that blocks would keep the room for as long, and changes only a key or two.
    if patience_for(Some(facts), argv) == Patience::Blocking {
        return Echo::default();
    }
    // Redis announces a change twice: on the key's channel, and on the event's.
    let keys = facts.keys_in(argv).unwrap_or_default();
    let events = keys.iter().map(|key| key.name.len() + EVENT_BYTES);
    Echo::of(2 * events.map(frame_cost).sum::<usize>())
}

fn echo_of_call(server: &mut Server, facts: &Facts, argv: &Argv) -> Echo {
    let causes_events = hears_key_events(server) && facts.may_write();
    let silent = &mut Relay::of(server).silent_scripts;
    let script = match facts.name {
        "eval" | "eval_ro" => silent.read(&argv[1]),
        _ => Script::called(&argv[1]),
    };
    let bytes = match silent.has(script, argv.from(3)) && !causes_events {
        true => 0,
        false => frame_cost(argv.from(2).map(<[u8]>::len).sum()),
    };
    let scripts = vec![script];
    Echo { bytes, scripts }
}

/// Lets a request go on, once the link has room for its echo.
#[inline]
pub fn borrow(server: &mut Server, id: ClientId, echo: Echo) -> Result<Loan, Stop> {
    if echo.bytes == 0 {
        return Ok(Loan::default());
    }
    // Behind a command that blocks, it would keep the room from others for as long.
    if sender(server, id).patience >= Patience::Unknown && owes(server, id) {
        return Err(LATER);
    }
    Relay::of(server).borrow(id, echo).ok_or(LATER)
}

/// Has the loan for the request that was just sent repaid, once that has run.
#[inline]
pub fn note_loan(server: &mut Server, id: ClientId, loan: Loan) {
    if !loan.is_nothing() {
        let conduit = sender(server, id);
        conduit.loans.push_back(loan);
        conduit.awaited.push(Expect::Repay, false);
    }
}

/// Refuses a publish that cannot be sent, whoever listens.
pub fn check(server: &mut Server, kind: Kind, argv: &Argv) -> Outcome {
    check_publish(server, kind, &argv[1])?;
    let (channel, payload) = (argv[1].len(), argv[2].len());
    let limits = Relay::of(server).limits();
    let verdict = limits.check_one(channel.max(payload), channel + payload);
    verdict.map_err(Limit::error)?;
    extra_for_keeping(server, kind, argv).map(drop)
}

fn extra_for_keeping(server: &mut Server, kind: Kind, argv: &Argv) -> Result<usize, Stop> {
    if store::rule_for(server, kind, &argv[1]).is_none() {
        return Ok(0);
    }
    let extra = Keep::extra_load(&argv[1], argv.from(2), &Relay::of(server).limits());
    Ok(extra.map_err(Limit::error)?.echo_bytes)
}

/// The room to borrow for publishes that run together, unless they would cost the link.
pub fn weigh(server: &mut Server, id: ClientId, publishes: &[(Kind, &Argv)]) -> Result<Echo, Stop> {
    let messages = publishes.iter();
    let messages = messages.map(|&(kind, argv)| (kind, &argv[1], &argv[2]));
    wait_for_folding(server, id, messages)?;
    let mut on_this_link = 0;
    let mut room = 0;
    for &(kind, argv) in publishes {
        let copies = Relay::of(server).weigh(kind, &argv[1], &argv[2]);
        let echo_bytes = copies.map_err(Limit::error)? + extra_for_keeping(server, kind, argv)?;
        let on_another_link = frame_cost(argv[1].len() + argv[2].len());
        on_this_link += echo_bytes;
        room += echo_bytes.max(on_another_link);
    }
    let verdict = Relay::of(server).limits().check_echo(on_this_link);
    verdict.map_err(Limit::error)?;
    Ok(Echo::of(room))
}

/// What the reply to a publish will mean.
pub fn receivers(server: &mut Server, kind: Kind, argv: &Argv) -> Expect {
    Expect::Receivers(PassedPublish {
        kind,
        channel: argv[1].into(),
        pattern_changes: Relay::of(server).subscriptions.topics.pattern_changes,
    })
}
