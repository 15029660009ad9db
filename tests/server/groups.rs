//! `queue-groups`.

use crate::common::{Connection, Server, message, request};
use crate::{expect_numbered, publish_numbered};

const WORKERS: &str = "__group__:workers:jobs:eu";

fn grouping(flags: &[&str]) -> (Server, Connection) {
    let server = Server::start(&[&["--queue-groups", "yes"], flags].concat());
    let client = server.connect();
    (server, client)
}

fn member(server: &Server) -> Connection {
    server.subscriber(&format!("SUBSCRIBE {WORKERS}"))
}

#[test]
fn members_take_turns_and_all_others_get_their_own_copy() {
    let (server, mut publisher) = grouping(&[]);
    let mut members = [(); 3].map(|()| member(&server));
    let names = ["__group__:audit:jobs:eu", "jobs:eu"];
    let mut others = names.map(|name| server.subscriber(&format!("SUBSCRIBE {name}")));
    let publish = |number: usize| request(&["PUBLISH", "jobs:eu", &number.to_string()]);
    let pipeline = Vec::from_iter((0..100).flat_map(publish));
    let replies = ":3\r\n".repeat(100);
    publisher.send(&pipeline).expect(&replies);
    publisher
        .ok("MULTI")
        .send(&pipeline)
        .expect("+QUEUED\r\n".repeat(100))
        .check("EXEC", format!("*100\r\n{replies}"));

    for turn in 0..200 {
        let payload = (turn % 100).to_string();
        members[turn % 3].expect(message(WORKERS, &payload));
        for (other, name) in others.iter_mut().zip(names) {
            other.expect(message(name, &payload));
        }
    }
    for member in &mut members {
        member.expect_quiet();
    }
}

#[test]
fn the_turn_passes_on_when_a_member_leaves() {
    let (server, mut publisher) = grouping(&[]);
    let [mut first, mut second, mut third] = [(); 3].map(|()| member(&server));
    publisher.check("PUBLISH jobs:eu 1", ":1\r\n");
    second.join(&format!("UNSUBSCRIBE {WORKERS}"));
    publisher
        .check("PUBLISH jobs:eu 2", ":1\r\n")
        .check("PUBLISH jobs:eu 3", ":1\r\n");
    first.expect([message(WORKERS, "1"), message(WORKERS, "3")].concat());
    third.expect(message(WORKERS, "2"));
    drop((first, third));
    publisher
        .await_info("queue_groups", 0)
        .check("PUBLISH jobs:eu 4", ":0\r\n");
}

#[test]
fn a_member_that_is_behind_is_passed_over_while_another_is_not() {
    let (server, mut publisher) = grouping(&[]);
    let (mut slow, id) = server.slow_subscriber("slow", WORKERS);
    let mut sent = 0;
    while publisher.client_field(id, "omem") == "0" || sent < 50 {
        assert_eq!(
            publish_numbered(&mut publisher, "jobs:eu", sent..sent + 1),
            1
        );
        sent += 1;
    }
    let mut quick = member(&server);
    for number in sent..sent + 20 {
        publish_numbered(&mut publisher, "jobs:eu", number..number + 1);
        expect_numbered(&mut quick, WORKERS, number..number + 1);
    }

    expect_numbered(&mut slow, WORKERS, 0..sent);
    slow.expect_quiet();
    publisher
        .check("PUBLISH jobs:eu 1", ":1\r\n")
        .check("PUBLISH jobs:eu 2", ":1\r\n");
    slow.expect(message(WORKERS, "1"));
    quick.expect(message(WORKERS, "2"));
}

#[test]
fn a_bad_name_is_refused_and_those_of_history_stay_ordinary() {
    let (_server, mut client) = grouping(&[]);
    client
        .refused("SUBSCRIBE __group__:jobs", "__group__:NAME:CHANNEL")
        .refused("SUBSCRIBE __group__::jobs", "__group__:NAME:CHANNEL")
        .refused("SUBSCRIBE __group__:a:__group__:b:c", "cannot be combined")
        .check("PUBLISH __last__:jobs m", ":0\r\n");
}

#[test]
fn members_are_counted_and_closed_when_groups_are_turned_off() {
    let (server, mut admin) = grouping(&[]);
    let members = [(); 2].map(|()| member(&server));
    let counts = admin.call(&format!("PUBSUB NUMSUB jobs:eu {WORKERS}"));
    assert_eq!(counts.to_string(), format!("[jobs:eu 2 {WORKERS} 2]"));
    let fields = ["queue_groups", "queue_group_members", "pubsub_channels"];
    assert_eq!(fields.map(|field| admin.count(field)), [1, 2, 1]);
    admin.ok("CONFIG SET queue-groups no");
    assert_eq!(fields.map(|field| admin.count(field)), [0; 3]);
    for mut member in members {
        member.expect_closed();
    }
}
