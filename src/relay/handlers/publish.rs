//! PUBLISH and SPUBLISH in a relay.
//!
//! Publishes are forwarded one behind the other, and answered as the upstream answers. Any other
//! command waits for those answers, which keeps replies and effects in order.

use super::deliver::count_receivers;
use crate::client::{ClientId, Kind, Wait};
use crate::commands::check_publish;
use crate::relay::{LINK_DOWN, Publish, Readiness};
use crate::resp::{Argv, Repeat};
use crate::server::{Outcome, Server, Stop};
use crate::work::Work;

/// A client is owed no more answers than this, even if they have come and wait behind a late one.
const MOST_ANSWERS: usize = 64 * 1024;

pub fn publish(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    let channel = &argv[1];
    let payload = &argv[2];
    if server.clients[id].phase.is_executing() {
        return report_publish(server, id, kind, channel);
    }
    check_publish(server, kind, channel)?;

    // Over several links, a subscriber's own message could overtake the answer that precedes it.
    let is_exposed = server.relay().is_cluster() && server.clients[id].is_subscribed();
    let most_owed = if is_exposed { 1 } else { MOST_ANSWERS };
    let answers = &server.session(id).answers;
    if answers.as_ref().is_some_and(|owed| owed.len() >= most_owed) {
        return Err(Stop::Retry(Wait::Extension));
    }
    let readiness = server.relay().readiness(kind, channel);
    wait_until_ready(server, id, readiness)?;

    let ticket = server.issue_ticket(id);
    server.relay().publish(Publish {
        ticket,
        kind,
        channel,
        payload,
    });
    server.note_work(Work::copying(payload.len()));
    Ok(())
}

/// Forwards the first of `messages`, which follow a publish that went the plain way.
pub fn publish_batch(server: &mut Server, id: ClientId, kind: Kind, messages: &[Repeat]) -> usize {
    let owed = server.session(id).answers.as_ref().map_or(0, |it| it.len());
    if owed + messages.len() > MOST_ANSWERS {
        return 0;
    }
    let Some(upload) = server.relay().plan_upload(kind, messages) else {
        let is_taken = |message: &&Repeat| {
            server.relay().readiness(kind, message.channel()) == Readiness::Ready
                && publish(server, id, &message.argv(), kind).is_ok()
        };
        return messages.iter().take_while(is_taken).count();
    };
    let first = server.issue_tickets(id, upload.messages);
    server.relay().upload(&upload, first, kind, messages);
    upload.messages
}

/// A publish inside EXEC. It went upstream before EXEC began to run, and is not sent again.
fn report_publish(server: &mut Server, id: ClientId, kind: Kind, channel: &[u8]) -> Outcome {
    let answers = &mut server.session(id).answers;
    let due = answers.as_mut().and_then(|answers| answers.take());
    let due = due.expect("each queued publish has an answer");
    due.answer.map_err(Vec::from)?;
    let receivers = count_receivers(server, kind, channel);
    server.clients.reply(id).count(receivers);
    Ok(())
}

/// Lets a publish go on, refuses it, or puts its client in line for the link.
pub fn wait_until_ready(server: &mut Server, id: ClientId, readiness: Readiness) -> Outcome {
    match readiness {
        Readiness::Ready => Ok(()),
        Readiness::Down => Err(LINK_DOWN.into()),
        Readiness::Later => {
            server.relay().wake_when_ready(id);
            if let Some(answers) = &mut server.session(id).answers {
                answers.is_in_line = true;
            }
            Err(Stop::Retry(Wait::Extension))
        }
    }
}
