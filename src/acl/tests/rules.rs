//! How rules are shown, refused and enforced. The expected texts are Redis 8.8's.

use super::*;

#[test]
fn rules_are_listed_as_in_redis() {
    let cases = [
        ("", "resetchannels -@all"),
        (
            "~a ~a %R~b %w~b %W~c %R",
            "~a ~b %W~c %R~ resetchannels -@all",
        ),
        ("~a ~* ~*", "~* resetchannels -@all"),
        ("%R~* %W~* ~a", "~* ~a resetchannels -@all"),
        ("&b &A* &b &", "resetchannels &b &A* & -@all"),
        ("&a &* &*", "&* -@all"),
        (
            "+GET +Config|GET +@READ -@Admin +@read",
            "resetchannels -@all +get +config|get -@admin +@read",
        ),
        (
            "+config|get +command|docs -config",
            "resetchannels -@all +command|docs -config",
        ),
        (
            "+select|1 +select|2 +select|1 +select|A",
            "resetchannels -@all +select|2 +select|1 +select|a",
        ),
        (
            "+get allcommands -cluster|slots",
            "resetchannels +@all -cluster|slots",
        ),
        (
            "+json.get -@search +commandlog|get alldbs",
            "resetchannels -@all +json.get -@search +commandlog|get",
        ),
        (
            "( +get ~a ) ()",
            "resetchannels -@all (~a resetchannels -@all +get) (resetchannels -@all)",
        ),
        ("(&a))", "resetchannels -@all (resetchannels &a) -@all)"),
        ("(+get) clearselectors", "resetchannels -@all"),
        (
            "on >p ~a &b +get (+set) skip-sanitize-payload reset",
            "resetchannels -@all",
        ),
    ];
    for (rules, expected) in cases {
        let (acl, _) = with_user(rules);
        assert_eq!(
            text(&acl.list()[1]),
            format!("user u off sanitize-payload {expected}"),
            "{rules}"
        );
    }
}

#[test]
fn a_bad_rule_changes_nothing() {
    let cases = [
        ("nope", "'nope': Syntax error"),
        ("%rr~e", "'%rr~e': Syntax error"),
        ("%~a", "'%~a': Syntax error"),
        (r#""&a\x00b""#, "'&a': Syntax error"),
        ("'~a b'", "'~a b': Syntax error"),
        ("+config|", "'+config|': Syntax error"),
        ("'+select|a b'", "'+select|a b': Syntax error"),
        ("(on)", "'(on)': Syntax error"),
        (r#""(+get \"~a)""#, "Syntax error"),
        ("+", "'+': Unknown command"),
        ("+@nope", "'+@nope': Unknown command"),
        ("'+json.a b'", "Unknown command"),
        ("-select|1", "'-select|1': Unknown command"),
        ("+config|nope", "'+config|nope': Unknown command"),
        ("+config|get|x", "first-arg of a subcommand"),
        ("~* %X", "Try 'resetkeys'"),
        ("(&* &a)", "'(&* &a)': Adding a pattern after"),
        ("<p <p", "'<p': The password you are trying to remove"),
        ("#abc", "exactly 64 characters"),
        ("nope (+get ~a", "selector starting at '(+get'."),
    ];
    for (rules, expected) in cases {
        let (mut acl, _) = with_user("on >p &a +publish (+get)");
        let before = acl.list();
        let error =
            set_user(&mut acl, "u", &format!("off resetchannels -@all {rules}")).unwrap_err();
        assert!(
            text(&error.reply()).contains(expected),
            "{rules}: {}",
            text(&error.reply())
        );
        assert!(set_user(&mut acl, "new", rules).is_err(), "{rules}");
        assert_eq!(acl.list(), before, "{rules}");
    }
}

#[test]
fn a_request_needs_one_selector_that_allows_all_of_it() {
    let no_command = Err(Denial::Command);
    let channel = |index| Err(Denial::Channel(index));
    let cases = [
        ("+@all", "publish a", channel(0), "+@all grants no channels"),
        (
            "+@all &n.* &x",
            "subscribe n.1 x xx",
            channel(2),
            "the refused channel is named",
        ),
        (
            "+@all &[a]",
            "subscribe a [a]",
            channel(1),
            "a glob does not match its own text",
        ),
        (
            "+@all &**",
            "publish ''",
            channel(0),
            "no star matches the empty name",
        ),
        ("+@all &", "publish ''", Ok(()), "but the empty rule does"),
        (
            "+@all &n.*",
            "psubscribe n.* n.1",
            channel(1),
            "a pattern must equal a rule",
        ),
        (
            "+client -client|kill",
            "client|id",
            Ok(()),
            "a command covers its subcommands",
        ),
        (
            "+client -client|kill",
            "client|kill",
            no_command,
            "the later rule wins",
        ),
        (
            "+@pubsub",
            "pubsub|subscribers",
            no_command,
            "a subcommand has its own categories",
        ),
        (
            "+pubsub|subscribers",
            "pubsub|subscribers",
            Ok(()),
            "our own names are known",
        ),
        (
            "+select|a",
            "select A",
            Ok(()),
            "a first argument is case-blind",
        ),
        (
            "+select|1",
            "select 2",
            no_command,
            "other first arguments are refused",
        ),
        (
            "+select|1 -@fast",
            "select 1",
            no_command,
            "a category takes first arguments back",
        ),
        (
            "+publish (&a)",
            "publish a",
            channel(0),
            "selectors do not add up",
        ),
        (
            "(+subscribe &a) (+subscribe &b)",
            "subscribe a b",
            channel(1),
            "the furthest is named",
        ),
        (
            "(+subscribe &a) (+subscribe &b)",
            "subscribe b",
            Ok(()),
            "any selector will do",
        ),
    ];
    for (rules, request, expected, why) in cases {
        let (acl, user) = with_user(rules);
        assert_eq!(
            check(&acl, user, request),
            expected,
            "{rules} on {request}: {why}"
        );
    }
}

#[test]
fn only_an_enabled_user_logs_in_and_with_any_of_its_passwords() {
    let cases = [
        ("on >p >q", "q", true),
        ("on >p >q <q", "q", false),
        ("on >p", "P", false),
        ("off >p", "p", false),
        ("on", "", false),
        ("on >p nopass", "x", true),
        ("on nopass >p", "x", false),
        (
            "on #148de9c5a7a44d19e56cd9ae1a554bf67847afb0c58f6e12fa29ac7ddfca9940",
            "p",
            true,
        ),
    ];
    for (rules, password, expected) in cases {
        let (acl, user) = with_user(rules);
        assert_eq!(
            acl.authenticate(b"u", password.as_bytes()),
            expected.then_some(user),
            "{rules}"
        );
    }
}

#[test]
fn the_default_for_channels_holds_for_users_selectors_and_reset() {
    let (mut acl, _) = with_user("");
    acl.set_pubsub_default(true);
    set_user(&mut acl, "v", "()").unwrap();
    assert_eq!(
        text(&acl.list()[2]),
        "user v off sanitize-payload &* -@all (&* -@all)"
    );
    let user = acl.find(b"u").unwrap();
    assert!(
        !acl.user(user)
            .unwrap()
            .may_hold([b"any".as_slice()].into_iter(), true)
    );
    set_user(&mut acl, "u", "reset").unwrap();
    assert!(
        acl.user(user)
            .unwrap()
            .may_hold([b"any".as_slice()].into_iter(), true)
    );
}

#[test]
fn a_deleted_user_never_gains_the_rights_of_a_later_one() {
    let (mut acl, stale) = with_user("+@all &*");
    // Enough to use up the ids of one slot.
    for _ in 0..5000 {
        assert!(acl.delete_user(b"u"));
        set_user(&mut acl, "u", "+@all &*").unwrap();
        assert!(acl.unrestricted(acl.find(b"u").unwrap()));
        assert!(!acl.unrestricted(stale) && acl.user(stale).is_none());
        assert_eq!(
            (check(&acl, stale, "select 0"), acl.name(stale)),
            (Err(Denial::Command), &b""[..])
        );
    }
    assert!(!acl.delete_user(b"default"));
}

#[test]
fn long_lists_of_rules_keep_their_order() {
    let rules =
        |prefix: &str| Vec::from_iter((0..20_000).map(|n| format!("{prefix}{n}"))).join(" ");
    let line = format!(
        "{} resetchannels {} -@all {}",
        rules("~"),
        rules("&"),
        rules("+select|")
    );
    let (acl, _) = with_user(&line);
    assert_eq!(
        text(&acl.list()[1]),
        format!("user u off sanitize-payload {line}")
    );
}

#[test]
fn the_log_counts_repeats_for_a_minute_and_keeps_the_newest() {
    let mut log = AclLog::default();
    let refusals = [
        ("a", 0),
        ("b", 1),
        ("a", 60_000),
        ("b", 60_002),
        ("c", 60_003),
    ];
    for (object, now_ms) in refusals {
        log.record(
            Refusal::new("channel", false, object.as_bytes(), b"u"),
            vec![],
            now_ms,
            3,
        );
    }
    let entries = log
        .entries()
        .map(|it| (it.refusal.object[0], it.id, it.count, it.created_ms));
    assert_eq!(
        Vec::from_iter(entries),
        [(b'c', 3, 1, 60_003), (b'b', 2, 1, 60_002), (b'a', 0, 2, 0)]
    );
}
