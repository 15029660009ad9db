//! Takes the requests that have no row in our command table, with the checks that a row would get.

use super::access;
use super::batch::may_repeat;
use super::forward::{first_word, patience_for, send, wait_until_ready};
use super::publish::{borrow, echo_of, may_echo, note_loan};
use super::settings::check_renamed;
use super::tracking::translate_unblock;
use super::transaction;
use crate::acl::Categories;
use crate::client::{ClientId, Wait};
use crate::commands::{admit, show_to_monitors, turn_back};
use crate::relay::Echo;
use crate::relay::handlers::note_passed;
use crate::relay::passthrough::catalog::{Entry, Facts, UNLISTED};
use crate::relay::passthrough::conduit::{Expect, Patience};
use crate::relay::passthrough::state::sender;
use crate::resp::Argv;
use crate::server::{Outcome, Progress, Server, Stop};

/// Passes, refuses or parks a request. Gives nothing for one that is never passed.
pub fn take_unknown(server: &mut Server, id: ClientId, argv: &Argv) -> Option<Progress> {
    let facts = match access::entry_for(server, argv) {
        Entry::Listed(facts) => Some(facts),
        // Redis says that a command is unknown before it says anything else.
        Entry::Unlisted if server.needs_auth(id) => return None,
        Entry::Unlisted if server.clients[id].is_in_subscribed_mode() => return None,
        Entry::Unlisted => None,
        Entry::Withheld => return None,
    };
    server.clients[id].last_command = None;
    Some(match pass_unknown(server, id, facts, argv) {
        Ok(()) if facts.is_some_and(|facts| may_repeat(server, id, facts, argv)) => {
            Progress::Accepted
        }
        Ok(()) => Progress::Done,
        Err(stop) => turn_back(server, id, None, stop),
    })
}

#[inline]
fn pass_unknown(server: &mut Server, id: ClientId, facts: Option<&Facts>, argv: &Argv) -> Outcome {
    let row = facts.map_or(&UNLISTED, |facts| &facts.row);
    admit(server, id, row, argv, |server| {
        access::check(server, id, facts, argv)
    })?;
    if facts.is_none() {
        check_renamed(server, id, argv)?;
    }
    let may_write = facts.is_none_or(Facts::may_write);
    if server.is_paused_for(may_write) {
        return Err(Stop::Retry(Wait::Unpause));
    }
    wait_until_ready(server, id)?;
    let echoing = facts.filter(|facts| may_echo(server, facts));
    let echo = echoing.map_or_else(Echo::default, |facts| echo_of(server, facts, argv));
    let mut loan = None;
    if server.clients[id].phase.is_in_transaction() {
        transaction::join(server, id, argv, may_write, echo)?;
    } else {
        loan = Some(borrow(server, id, echo)?);
        if facts.is_some_and(Facts::runs_script) {
            note_passed(server, id, true);
        }
        let is_subscribed = server.clients[id].is_subscribed();
        let conduit = sender(server, id);
        conduit.patience = conduit.patience.max(patience_for(facts, argv));
        if is_subscribed && conduit.patience >= Patience::Unknown {
            conduit.start_beacons();
        }
    }
    let name = facts.map_or(&argv[0], |facts| first_word(facts.name, argv));
    if facts.is_some_and(|facts| facts.name == "client|unblock") {
        let request = translate_unblock(server, argv);
        send(server, id, name, &request.whole(), Expect::Reply);
    } else {
        send(server, id, name, argv, Expect::Reply);
    }
    if let Some(loan) = loan {
        note_loan(server, id, loan);
    }
    if facts.is_none() {
        // A module may keep anything for a connection.
        sender(server, id).has_lasting_state = true;
    }

    server.stats.commands_processed += 1;
    if !server.monitors.is_empty() {
        show(server, id, facts, argv);
    }
    Ok(())
}

/// MONITOR sees a passed command as it leaves.
fn show(server: &mut Server, id: ClientId, facts: Option<&Facts>, argv: &Argv) {
    /// Behind these arguments, MIGRATE may have another server's password.
    const BEFORE_MIGRATE_OPTIONS: usize = 6;
    let shown = match facts {
        Some(facts) if facts.categories.contains(Categories::ADMIN) => return,
        Some(facts) if facts.name == "migrate" => BEFORE_MIGRATE_OPTIONS,
        Some(_) => argv.len(),
        // Any argument may be a password, as in a misspelt AUTH. So may a name that nobody knows.
        None if server.acl.knows_command(&argv[0]) => 1,
        None => return,
    };
    show_to_monitors(server, id, argv.from(0).take(shown));
}
