//! What comes down the link for pass-through.

use super::{markers, order};
use crate::relay::{Event, Tag};
use crate::server::Server;

pub fn take_signal(server: &mut Server, event: &Event) {
    match event {
        Event::Marker(payload) => markers::take_marker(server, payload),
        Event::Down => markers::main_link_lost(server),
        Event::Answered { tag, reply } => match *tag {
            Tag::Markers => markers::take_confirmation(server, reply.as_deref()),
            Tag::Beacon { client, place } => {
                order::take_beacons_answer(server, client, place, reply.as_deref())
            }
            Tag::History(_) => {}
        },
        _ => {}
    }
}
