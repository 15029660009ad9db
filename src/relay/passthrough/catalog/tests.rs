use super::*;
use crate::resp::OwnedArgv;

/// What the catalog makes of a request: its command's name, and then `access:name` for each key.
fn reading(request: &str) -> String {
    let request = OwnedArgv::from_iter(request.split(' ').map(str::as_bytes));
    let argv = request.whole();
    let facts = match Catalog::new(["publish"].into_iter(), &[]).lookup(&argv) {
        Entry::Listed(facts) => facts,
        Entry::Unlisted => return "unlisted".into(),
        Entry::Withheld => return "withheld".into(),
    };
    let Ok(keys) = facts.keys_in(&argv) else {
        return "ambiguous".into();
    };
    let mut reading = facts.name.to_string();
    for Key { name, access } in keys {
        let read = if access.read { "r" } else { "" };
        let write = if access.write { "w" } else { "" };
        reading += &format!(" {read}{write}:{}", name.escape_ascii());
    }
    reading
}

#[test]
fn keys_are_found_where_redis_finds_them() {
    let cases = [
        ("GET a", "get r:a"),
        ("MSET a 1 b 2", "mset w:a w:b"),
        ("SET a 1", "set w:a"),
        ("SET a 1 GET", "set rw:a"),
        ("ZUNIONSTORE a 2 b c WEIGHTS 1 2", "zunionstore w:a r:b r:c"),
        ("XREAD COUNT 1 STREAMS a b 0 0", "xread r:a r:b"),
        ("SORT a STORE b", "sort r:a w:b"),
        ("BITFIELD a GET u8 0", "bitfield r:a"),
        ("BITFIELD a SET u8 0 1", "bitfield rw:a"),
        ("object ENCODING a", "object|encoding :a"),
    ];
    for (request, expected) in cases {
        assert_eq!(reading(request), expected);
    }
}

#[test]
fn a_doubtful_request_gets_the_worse_reading() {
    assert_eq!(reading("SET a 1 GET\0x"), "set rw:a");
    assert_eq!(reading("XREAD STREAMS streams 0"), "ambiguous");
    assert_eq!(reading("SYNC\0x"), "withheld");
}

#[test]
fn only_our_commands_and_those_between_servers_are_withheld() {
    for request in ["PUBLISH a b", "replicaof no one", "SCRIPT debug yes"] {
        assert_eq!(reading(request), "withheld", "{request}");
    }
    for request in ["SOME.MODULE a", "SCRIPT newer"] {
        assert_eq!(reading(request), "unlisted", "{request}");
    }
}
