//! `aecast-server` as its users meet it: a process, talked to over real sockets.
//!
//! These tests check what happens, never how fast. Time and memory are for `make stress`.

#[path = "../common/mod.rs"]
mod common;

mod acl;
mod acl_files;
mod checks;
mod clients;
mod config;
mod crowds;
mod delivery;
mod documents;
mod events;
mod faults;
mod groups;
mod history;
mod history_file;
mod inspect;
mod keyless;
mod limits;
mod memory;
mod metrics;
mod multi;
mod present_as;
mod process;
mod protocol;
mod redis_bugs;
mod released;
mod shutdown;
mod size_settings;
mod statistics;
mod tls;
mod transports;
mod write_interval;

use std::io::{Read, Write};
use std::ops::Range;

use common::{Connection, message, request};

/// The size of a numbered message. A dozen or so are more than a narrow socket takes.
const PAYLOAD_BYTES: usize = 16 * 1024;

fn numbered(number: usize) -> Vec<u8> {
    let mut payload = number.to_string().into_bytes();
    payload.resize(PAYLOAD_BYTES, b'.');
    payload
}

/// Publishes numbered messages one at a time, and returns how many deliveries that made.
fn publish_numbered<S>(publisher: &mut Connection<S>, channel: &str, numbers: Range<usize>) -> i64
where
    S: Read + Write,
{
    let publish = |number| request(&[&b"PUBLISH"[..], channel.as_bytes(), &numbered(number)]);
    numbers
        .map(|number| publisher.send(publish(number)).read().integer())
        .sum()
}

#[track_caller]
fn expect_numbered<S>(subscriber: &mut Connection<S>, channel: &str, numbers: Range<usize>)
where
    S: Read + Write,
{
    for number in numbers {
        subscriber.expect(message(channel, numbered(number)));
    }
}
