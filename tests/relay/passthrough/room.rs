//! Room on the link, for the messages that go up conduits. tests/compat has crowds of them.

use super::Rig;
use crate::Script;
use crate::common::request;

/// A publish that finds no room behind a passed command waits for its reply, and takes the link.
#[test]
fn a_message_takes_room_even_if_only_other_relays_may_hear_it() {
    let whole_window = "x".repeat(4 << 20);
    let cases = [
        ("SET k v; PUBLISH a LARGE", "+OK; :1"),
        (
            "MULTI; SET k v; PUBLISH a LARGE; EXEC",
            "+OK; +QUEUED; +QUEUED; *2; +OK; :1",
        ),
        ("FCALL report 0 LARGE", ":1"),
    ];
    for (requests, replies) in cases {
        let mut rig = Rig::new(&[]);
        let mut client = rig.relay.connect();
        let mut conduit = rig.open(&mut client, 2);
        client.say("MULTI; GET k; EXEC");
        conduit.gets("MULTI").reply("+OK");
        conduit.gets("GET k; EXEC").reply("+QUEUED; *1; :1");
        client.hear("OK; QUEUED; 1");

        let requests = requests.replace("LARGE", &whole_window);
        let pipeline = requests.split("; ").chain(["PUBLISH b small"]);
        let encoded = pipeline.map(|line| request(&Vec::from_iter(line.split(' '))));
        client.send(Vec::from_iter(encoded).concat());
        conduit.gets(&requests).reply(replies);
        rig.link.gets("PUBLISH b small");
    }
}

#[test]
fn a_script_that_names_no_publish_waits_for_no_room() {
    const DIGEST: &str = "e0e1f9fabfc9d4800c877a703b823ac0578ff8db";
    let rig = Rig::new(&[]);
    let mut client = rig.relay.connect();
    let mut conduit = rig.open(&mut client, 2);
    client.send(request(&["SCRIPT", "LOAD", "return 1"]));
    conduit.gets("SCRIPT LOAD return 1");
    for call in [&format!("EVALSHA {DIGEST} 0"), "EVAL return(2) 0"] {
        for _ in 0..3 {
            client.say(call);
            conduit.gets(call);
        }
    }
}
