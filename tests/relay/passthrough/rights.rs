//! Logins, rights and client ids. tests/compat holds the same against real servers.

use super::Rig;
use crate::Script;
use crate::common::request;

const ANN: [&str; 6] = ["--user", "ann", "on", ">pw", "%R~app:*", "+@all"];

#[test]
fn a_request_is_read_as_redis_would_read_it() {
    let rig = Rig::new(&ANN);
    let mut client = rig.relay.connect();
    client.ok("AUTH ann pw");
    let cases = [
        ("XREAD STREAMS\0 private 0", "-NOPERM No permissions..."),
        ("SORT app:1 STORE\0 app:2", "-NOPERM No permissions..."),
        ("SORT app:1 GET\0 private", "-NOPERM User ann has only..."),
        ("BITFIELD app:1 SET u8 0 1", "-NOPERM No permissions..."),
        ("OBJECT NEWER private", "-NOPERM User ann has only..."),
        ("SCRIPT DEBUG\0 yes", "-ERR unknown command..."),
        ("REPLICAOF\0 no one", "-ERR unknown command..."),
        ("CONFIG SET dbfilename\0 a", "-ERR Unknown option..."),
        ("CONFIG SET dbfilename a", "-ERR CONFIG SET failed..."),
        ("ACL DRYRUN ann BITFIELD app:1 GET u8 0", "OK"),
    ];
    for (words, reply) in cases {
        client.send(request(&Vec::from_iter(words.split(' '))));
        client.hear(reply);
    }
}

#[test]
fn a_client_whose_password_was_rotated_is_closed() {
    let rig = Rig::new(&ANN);
    let mut client = rig.relay.connect();
    client.call("HELLO 3 AUTH ann pw");
    rig.relay.connect().ok("ACL SETUSER ann >new <pw");
    client.say("GET app:1");
    let mut conduit = rig.accept();
    conduit.gets("HELLO 3 AUTH ann pw").reply("-WRONGPASS no");
    conduit.ends();
    client.expect_closed();
}

#[test]
fn a_user_need_not_have_the_right_to_hello() {
    let rig = Rig::new(&ANN);
    let mut client = rig.relay.connect();
    client.ok("AUTH ann pw").say("GET app:1");
    let mut conduit = rig.accept();
    conduit
        .gets("AUTH ann pw; HELLO 2")
        .reply("+OK; -NOPERM no");
    conduit.gets("GET app:1").reply("+1");
    client.hear("1");
}

#[test]
fn another_client_is_named_by_the_id_of_its_conduit() {
    let rig = Rig::new(&[]);
    let [mut client, mut other] = [(); 2].map(|()| rig.relay.connect());
    let id = other.id();
    let mut conduit = rig.open(&mut client, 2);
    client.say(&format!("CLIENT UNBLOCK {id}"));
    conduit.gets("CLIENT UNBLOCK 0").reply(":0");
    client.hear("0");

    client.say(&format!(
        "CLIENT TRACKING ON REDIRECT {id}; CLIENT GETREDIR"
    ));
    let mut others = rig.accept();
    others.gets("HELLO 2").reply("*2; +id; :777");
    conduit.gets("CLIENT TRACKING ON REDIRECT 777; CLIENT GETREDIR");
    conduit.reply("+OK; :777");
    client.hear(&format!("OK; {id}"));
    client.say(&format!("CLIENT UNBLOCK {id}"));
    conduit.gets("CLIENT UNBLOCK 777");
}
