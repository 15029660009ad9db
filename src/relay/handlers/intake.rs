//! What comes from the upstream: its messages are published, and its answers passed on.

use super::answers::{Answer, Due};
use super::counts::{self, Receivers};
use super::deliver::{deliver, is_quick_to_match};
use super::names::{is_local, topics_fed_by};
use super::outage;
use super::state::{Handlers, session, wake};
use super::store::{self, with_store};
use crate::client::{ClientId, Kind, Life, ReplyMode};
use crate::commands::show_from;
use crate::relay::{
    Download, Event, LINK_DOWN, LINK_LOST, LinkId, Message, Model, Received, Relay, Tag, Ticket,
    UNSETTLED, is_relay,
};
use crate::resp::Repeat;
use crate::resp::reply::{self, Value};
use crate::server::Server;
use crate::work::Work;

/// What came of a link's input.
#[derive(Default)]
pub struct Intake {
    pub consumed: usize,
    /// It stopped before the input ran out.
    pub interrupted: bool,
    /// This client's EXEC has to run before the rest, in which its own messages come.
    pub exec: Option<ClientId>,
}

/// Takes what a link has sent, until the deadline passes or `most_bytes` are consumed.
///
/// `after_exec`, the messages at the start are those of a transaction that has just run. The
/// deadline does not part them, or its client's next request would come between.
pub fn take_from_link(
    server: &mut Server,
    link: LinkId,
    bytes: &[u8],
    most_bytes: usize,
    after_exec: bool,
) -> Intake {
    let mut is_in_transaction = after_exec;
    let mut intake = Intake::default();
    let mut model = None;
    let mut download = None;
    let mut has_woken = false;
    while !intake.interrupted {
        while let Some(message) = Relay::of(server).next_postponed(link) {
            // The store's announcement of it is an event.
            act_on_events(server);
            take_message(server, link, &message);
        }
        let rest = &bytes[intake.consumed..];
        // The first value is often the only one, and then a batch is not worth setting up.
        let batched = match (intake.consumed, rest) {
            (0, _) | (_, []) => 0,
            _ => {
                let download = download.get_or_insert_with(Download::new);
                take_batch(server, link, model.as_ref(), rest, download)
            }
        };
        let length = match batched {
            1.. => batched,
            0 => match take_value(server, link, rest, &mut model, &mut has_woken) {
                Some(length) => length,
                None => break,
            },
        };
        intake.consumed += length;
        intake.exec = act_on_events(server);
        is_in_transaction &= rest.first() == Some(&b'>') && rest.get(length) == Some(&b'>');
        let is_due = (server.charge(Work::REPLY) && !is_in_transaction)
            || intake.consumed >= most_bytes
            || server.clients.needs_writes();
        // A publisher that has its answer may count on the message being queued.
        let splits_a_pair = batched == 0 && rest[0] == b':' && rest.get(length) == Some(&b'>');
        // A subscription must begin or end here: further on may be the middle of a transaction.
        let lets_woken_run = has_woken && !is_subscribers_answer(&rest[length..]);
        intake.interrupted = intake.exec.is_some() || lets_woken_run || (is_due && !splits_a_pair);
    }
    Relay::of(server).count_received(link, intake.consumed);
    act_on_events(server);
    intake
}

/// Whether `bytes` begin with a whole confirmation or PONG. Those come in crowds.
fn is_subscribers_answer(bytes: &[u8]) -> bool {
    match reply::parse(bytes).map(|reply| reply.value) {
        Ok(Value::Push(mut parts)) => parts
            .next_text()
            .is_some_and(|it| it.ends_with(b"subscribe")),
        value => value == Ok(Value::Text(b"PONG")),
    }
}

/// Takes one reply or message, and returns its length. A new message becomes the `model`.
fn take_value<'a>(
    server: &mut Server,
    link: LinkId,
    bytes: &'a [u8],
    model: &mut Option<Model<'a>>,
    has_woken: &mut bool,
) -> Option<usize> {
    let Received {
        length,
        message,
        wakes_subscriber,
    } = Relay::of(server).receive(link, bytes)?;
    *has_woken |= wakes_subscriber;
    *model = None;
    if let Some(message) = message
        && take_message(server, link, &message)
    {
        *model = Model::of(message.kind, &bytes[..length]);
    }
    Some(length)
}

/// Publishes a message here. Returns whether more like it can go in a batch.
#[inline]
fn take_message(server: &mut Server, link: LinkId, message: &Message) -> bool {
    let Message {
        kind,
        channel,
        payload,
        ..
    } = message;
    if is_local(server, *kind, channel) {
        return false;
    }
    deliver(server, *kind, channel, payload);
    store::hear(server, *kind, channel, [&**payload].into_iter());
    if !server.monitors.is_empty() {
        show_to_monitors(server, link, *kind, channel, payload);
        return false;
    }
    is_quick_to_match(server, channel)
}

/// Takes what continues the `model`, and returns its length, which may be zero.
fn take_batch<'a>(
    server: &mut Server,
    link: LinkId,
    model: Option<&Model<'a>>,
    bytes: &'a [u8],
    download: &mut Download<'a>,
) -> usize {
    let kind = model.map_or(Kind::Channel, |model| model.kind);
    let is_ordinary =
        |channel: &[u8]| !is_local(server, kind, channel) && is_quick_to_match(server, channel);
    let relay = Relay::find(server).expect("the server is a relay");
    relay.scan_download(link, model, bytes, download, is_ordinary);
    let mut published = 0;
    if let messages @ [_, ..] = download.messages() {
        let clients = &mut server.clients;
        let batch = server
            .pubsub
            .publish_batch(clients, None, kind, messages, Work::UNKNOWN);
        server.note_work(batch.work + Work::BATCHED_REQUEST * batch.messages);
        published = batch.messages;
        if store::is_on(server) {
            for run in messages[..published].chunk_by(|one, next| one.channel() == next.channel()) {
                store::hear(
                    server,
                    kind,
                    run[0].channel(),
                    run.iter().map(Repeat::payload),
                );
            }
        }
    }
    Relay::of(server).finish_download(link, download, published)
}

/// Returns a client whose EXEC can now run, if there is one. It is woken in any case.
pub fn act_on_events(server: &mut Server) -> Option<ClientId> {
    let mut exec = None;
    while let Some(event) = Relay::of(server).next_event() {
        match event {
            Event::Accepted {
                ticket,
                count,
                kind,
                channel,
                receivers,
            } => {
                let Receivers { here, elsewhere } =
                    counts::receivers(server, kind, channel.as_ref(), receivers);
                // EXEC counts the receivers here as it runs, since it may subscribe first.
                let is_for_exec = ticket.is_ordered && awaits_exec(server, ticket.client);
                if is_for_exec
                    && Relay::of(server).topology.is_cluster()
                    && let Some(answers) = &mut session(server, ticket.client).answers
                {
                    answers.note_early_receivers(ticket.number, count, here);
                }
                let receivers = elsewhere + if is_for_exec { 0 } else { here };
                exec = answer(server, ticket, count, Ok(receivers)).or(exec);
            }
            Event::Failed { ticket, error } => {
                exec = answer(server, ticket, 1, Err(error)).or(exec)
            }
            Event::Echoed { kind, channel } => store::hear_echo(server, kind, channel.as_ref()),
            Event::Wake(id) => wake_from_upstream(server, id),
            Event::Gap { kind, name } => close_subscribers(server, kind, &name),
            Event::Answered {
                tag: Tag::History(number),
                reply,
            } => {
                with_store(server, |store, parts| {
                    store.take_answer(parts, number, reply.as_deref())
                });
            }
            Event::Answered { .. } | Event::Marker(_) => tell_listener(server, &event),
            Event::Notice { channel, payload } => {
                let work = with_store(server, |store, parts| {
                    store.take_notice(parts, &channel, &payload)
                });
                server.note_work(work.unwrap_or_default());
            }
            Event::Down => {
                tell_listener(server, &event);
                server.pubsub.history.begin_new_epochs();
                with_store(server, |store, _| store.main_link_lost());
                // A relay behind this one must not go on saying that it is up.
                for id in server.clients.select(|client| is_relay(&client.name)) {
                    server.close_after_reply(id);
                }
            }
        }
    }
    exec
}

fn tell_listener(server: &mut Server, event: &Event) {
    if let Some(listener) = Handlers::of(&mut server.extensions).listener {
        listener(server, event);
    }
}

fn awaits_exec(server: &mut Server, id: ClientId) -> bool {
    server.clients.get(id).is_some()
        && session(server, id)
            .answers
            .as_ref()
            .is_some_and(|it| it.for_exec)
}

/// Shows monitors a message as the PUBLISH that it was at the upstream.
#[cold]
fn show_to_monitors(server: &mut Server, link: LinkId, kind: Kind, channel: &[u8], payload: &[u8]) {
    let verb: &[u8] = if kind == Kind::Shard {
        b"spublish"
    } else {
        b"publish"
    };
    let origin = format!("upstream:{}", Relay::of(server).endpoint_of(link));
    show_from(server, 0, &origin, [verb, channel, payload].into_iter());
}

fn close_subscribers(server: &mut Server, kind: Kind, name: &[u8]) {
    with_store(server, |store, _| store.take_gap(name));
    let topics = topics_fed_by(&server.pubsub, kind, name);
    let subscribers = topics
        .flat_map(|topic| server.pubsub.listeners(topic))
        .map(|node| node.client);
    let open = Vec::from_iter(subscribers.filter(|&id| server.clients[id].is_open()));
    server.note_work(Work::SUBSCRIPTION * open.len());
    for id in open {
        server.close_after_reply(id);
    }
}

fn wake_from_upstream(server: &mut Server, id: ClientId) {
    if server.clients.get(id).is_none() {
        return;
    }
    if let Some(answers) = &mut session(server, id).answers {
        answers.is_in_line = false;
    }
    wake(server, id);
}

/// Gives a publish a place among its client's replies.
pub fn issue_ticket(server: &mut Server, id: ClientId) -> Ticket {
    issue_tickets(server, id, 1)
}

/// The same for `count` in a row. Returns the ticket of the first.
pub fn issue_tickets(server: &mut Server, id: ClientId, count: usize) -> Ticket {
    let client = &server.clients[id];
    let is_ordered = client.is_subscribed() || client.phase.is_executing();
    let is_wanted = client.reply_mode == ReplyMode::On;
    let session = session(server, id);
    // The publish may come back to this client.
    session.fenced = None;
    let answers = session.answers.get_or_insert_default();
    Ticket {
        client: id,
        number: answers.reserve(count, is_wanted),
        is_ordered,
        needs_multi: false,
    }
}

/// Fills `count` places, and sends the replies that waited for them. Returns the client if that
/// completes what its EXEC waits for.
pub fn answer(
    server: &mut Server,
    ticket: Ticket,
    count: usize,
    answer: Answer,
) -> Option<ClientId> {
    let id = ticket.client;
    if !server.clients.get(id)?.is_connected() {
        return None;
    }
    let answers = &mut session(server, id).answers;
    let mut answers = answers.take_if(|answers| answers.has(ticket.number))?;
    if answer.as_ref().is_err_and(|error| is_no_answer(error)) && !outage::prefers_errors(server) {
        outage::give_up(server, id, outage::LOST);
        answers.give_up_from(ticket.number);
    } else if let Ok(receivers) = answer
        && let Some(is_wanted) = answers.take_unfilled(ticket.number, count)
    {
        if is_wanted {
            server.clients.confirmation(id).counts(receivers, count);
        }
    } else {
        answers.fill(ticket.number, count, &answer);
    }
    while !answers.for_exec
        && let Some(due) = answers.take()
    {
        send_answer(server, id, due);
    }
    let life = server.clients[id].life();
    let is_complete = answers.is_complete();
    let is_in_line = answers.is_in_line;
    let runs_exec = is_complete && answers.for_exec && life == Life::Open;
    session(server, id).answers = (!is_complete || runs_exec).then_some(answers);

    server.clients.schedule_write(id, false);
    if life == Life::Draining {
        server.clients.schedule_visit(id);
    }
    if is_complete && !is_in_line {
        wake_from_upstream(server, id);
    }
    runs_exec.then_some(id)
}

/// Whether an error is the relay's own, and says that the upstream has not judged the publish.
fn is_no_answer(error: &[u8]) -> bool {
    [LINK_LOST, LINK_DOWN, UNSETTLED]
        .iter()
        .any(|ours| ours.as_bytes() == error)
}

fn send_answer(server: &mut Server, id: ClientId, due: Due) {
    if let Err(error) = &due.answer {
        server.stats.record_error(error);
    }
    if due.is_wanted {
        let mut reply = server.clients.confirmation(id);
        match due.answer {
            Ok(receivers) => reply.count(receivers),
            Err(error) => reply.error(&error),
        };
    }
}
