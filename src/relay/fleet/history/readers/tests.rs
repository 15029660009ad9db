//! Readers on a bare `PubSub`, with the test in the place of the store.

use super::*;
use crate::client::{Clients, Kind, Limits};
use crate::config::Config;
use crate::pubsub::{Prefixes, PubSub};
use crate::sim::rig;

fn id(number: u64) -> Id {
    let epoch = 1.into();
    Id { epoch, number }
}

/// The payloads that have been queued for a client since the last call, each behind its number.
fn received(clients: &mut Clients, client: ClientId) -> Vec<String> {
    let bytes = rig::take_output(clients, client);
    let lines = str::from_utf8(&bytes).unwrap().lines();
    let messages = lines.filter_map(|line| line.strip_prefix("000000000001-"));
    messages.map(String::from).collect()
}

#[test]
fn a_reader_joins_the_live_messages_with_none_missed_or_repeated() {
    let clients = &mut Clients::new(Limits::new(&Config::default()));
    let client = clients.create(rig::peer(), true);
    let pubsub = &mut PubSub::new(&Default::default(), "");
    pubsub.history.delegate = Some(Default::default());
    pubsub.set_prefixes(Prefixes {
        history: true,
        groups: false,
    });
    let name = b"__since__:0:news";
    pubsub.subscribe(clients, client, Kind::Channel, name);
    let topic = pubsub.topics(Kind::Channel).peek(name).unwrap();

    let mut readers = Readers::default();
    let mirror = readers.open_mirror(b"news"[..].into());
    readers.learn_head(pubsub, clients, mirror, id(2));
    readers.close_cursor(clients, Reader { client, topic });
    readers.set_start(mirror, Some(id(1)));
    readers.join(clients, Reader { client, topic }, Form::Since, b"0", mirror);
    readers.send_portion(pubsub, clients, client);
    let Wanted { after, through, .. } = readers.next_wanted(clients).unwrap();
    assert_eq!((after, through), (id(0), id(2)));

    // The third is published while the page is on its way.
    readers.take_stored(pubsub, clients, mirror, id(2), id(3), Some(b"c"));
    assert!(received(clients, client).is_empty());
    let page = Page {
        after,
        through,
        messages: vec![(id(1), b"a"), (id(2), b"b")],
    };
    readers.add_page(mirror, &page, 0);
    readers.end_reading(clients, mirror);
    let mut caught_up = Vec::new();
    while readers.catching_up() > 0 {
        readers.send_portion(pubsub, clients, client);
        caught_up.extend(received(clients, client));
    }
    assert_eq!(caught_up, ["1 a", "2 b", "3 c"]);

    readers.take_stored(pubsub, clients, mirror, id(2), id(3), Some(b"c"));
    readers.take_stored(pubsub, clients, mirror, id(3), id(4), Some(b"d"));
    assert_eq!(received(clients, client), ["4 d"]);
    readers.close_mirror(mirror);
    assert_eq!(readers.memory(), 0);
}
