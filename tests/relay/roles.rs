//! Several URLs, of which the relay prefers a master.

use crate::common::Server;
use crate::mock::{Link, Mock};
use crate::{Script, wait_for};

const REPLICA: &str = "%2; +mode; +standalone; +role; +replica";
const MASTER: &str = "%2; +mode; +standalone; +role; +master";

fn relay_to_both(mocks: &[Mock; 2]) -> Server {
    let [a, b] = mocks
        .each_ref()
        .map(|mock| format!("redis://127.0.0.1:{}", mock.port));
    Server::start(&["--upstream", &a, &b, "--upstream-timeout", "60"])
}

fn answer_hello(mock: &Mock, answer: &str) -> Link {
    let mut link = mock.accept();
    assert!(link.next().starts_with("HELLO 3"));
    link.reply(answer);
    link
}

#[test]
fn a_demoted_master_is_left_for_the_new_one() {
    let mocks = [Mock::new(), Mock::new()];
    let relay = relay_to_both(&mocks);
    let mut link = mocks[0].greet("standalone");
    let mut listener = relay.connect();
    listener.say("SUBSCRIBE a");
    link.gets("SUBSCRIBE a").reply(">subscribe a 1");
    listener.hear("subscribe a 1");

    link.holds("HELLO 3").reply(REPLICA);
    // Its own URL is tried again only once the relay knows that it leads to a replica.
    let _again = mocks[0].accept();
    let _probe = answer_hello(&mocks[1], MASTER);
    listener.expect_closed();
    let mut link = mocks[1].greet("standalone");
    wait_for(&relay, "upstream_state", "up");
    relay.connect().say("PUBLISH a 1");
    link.gets("PUBLISH a 1");
}

#[test]
fn among_replicas_the_first_is_used() {
    let mocks = [Mock::new(), Mock::new()];
    let relay = relay_to_both(&mocks);
    let mut link = answer_hello(&mocks[0], REPLICA);
    link.gets("CONFIG GET proto-max-bulk-len").reply("-NOPERM");
    let _probes = mocks.each_ref().map(|mock| answer_hello(mock, REPLICA));
    wait_for(&relay, "upstream_state", "up");
    relay.connect().say("PUBLISH a 1");
    link.gets("PUBLISH a 1");
}
