//! ACL files and `user` lines.

use super::*;

const CLEAN: &str = "user a on >p &x +publish (+subscribe &y)\nuser b off\n";

fn loaded(file: impl AsRef<[u8]>) -> Result<Vec<Vec<u8>>, String> {
    let mut acl = new_acl();
    acl.load(file.as_ref(), "users.acl").map(|()| acl.list())
}

#[test]
fn a_file_loads_the_same_however_it_was_saved() {
    let variants = [
        CLEAN.replace('\n', "\r\n").into_bytes(),
        CLEAN.replace('\n', " \t\n\n  ").into_bytes(),
        CLEAN.replace(' ', "\t").into_bytes(),
        CLEAN.replace(' ', "   ").into_bytes(),
        CLEAN
            .replace("user", "USER")
            .replace("on", "ON")
            .into_bytes(),
        CLEAN.trim_end().into(),
        format!("\u{feff}{CLEAN}").into_bytes(),
        [b"# Ren\xe9's users\n  #user c\n", CLEAN.as_bytes()].concat(),
    ];
    assert_eq!(loaded(CLEAN).unwrap().len(), 3);
    for file in variants {
        assert_eq!(loaded(&file), loaded(CLEAN), "{}", file.escape_ascii());
    }
}

#[test]
fn a_bad_file_names_line_and_cause_and_changes_nothing() {
    let cases = [
        (
            "user c hunter2",
            "users.acl:3: Syntax error (rule 1, not shown as it may be a password). WARNING: ACL",
        ),
        (
            "user c <hunter2",
            "users.acl:3: The password you are trying to remove",
        ),
        ("user c (+nope >hunter2)", "users.acl:3: Unknown command"),
        (
            "user c +nope",
            "users.acl:3: Error in applying operation '+nope': Unknown command",
        ),
        ("user c (>hunter2", "users.acl:3: Unmatched parenthesis"),
        (
            "user c db=1",
            "users.acl:3: Error in applying operation 'db=1': Syntax error",
        ),
        ("user a", "users.acl: Duplicate user 'a' found on line 3"),
        ("user", "users.acl:3 should start with user keyword"),
        ("u\0s\0e\0r\0", "users.acl:3: NUL byte"),
        ("user c on >hunter2 # admin", ":3: A comment needs a line"),
        ("user c on #hunter2", ":3: A comment needs a line"),
        ("user c on #abc", ":3: The password hash must be"),
        ("user\u{a0}c on >hunter2", "such as a no-break space"),
        ("\u{a0}user c on >hunter2", "such as a no-break space"),
        ("user c on\u{a0}>hunter2", "such as a no-break space"),
        ("user c +ping\u{a0}+echo", "such as a no-break space"),
        ("user default\u{a0}off", "name holds a no-break space"),
        ("\u{1b}[1muser c", "control character"),
        ("x\n\nx", "username. users.acl:5 should"),
    ];
    for (line, expected) in cases {
        let (mut acl, _) = with_user("on >q");
        let before = acl.list();
        let error = acl
            .load(format!("{CLEAN}{line}").as_bytes(), "users.acl")
            .unwrap_err();
        assert!(
            error.contains(expected) && !error.contains("hunter2"),
            "{line}: {error}"
        );
        assert_eq!(acl.list(), before, "{line}");
    }
}

#[test]
fn loading_keeps_the_ids_of_users_that_remain() {
    let (mut acl, gone) = with_user("+@all &*");
    set_user(&mut acl, "b", "+@all &*").unwrap();
    let kept = acl.find(b"b").unwrap();
    acl.load(CLEAN.as_bytes(), "users.acl").unwrap();
    assert_eq!(acl.find(b"b"), Some(kept));
    assert!(acl.user(gone).is_none() && !acl.unrestricted(kept));
}

#[test]
fn requirepass_holds_unless_the_default_user_is_declared() {
    let mut acl = new_acl();
    acl.set_requirepass(b"secret");
    acl.load(CLEAN.as_bytes(), "users.acl").unwrap();
    assert!(!acl.default_is_open());
    assert_eq!(
        acl.authenticate(b"default", b"secret"),
        Some(UserId::DEFAULT)
    );

    acl.declare_user(&words("default on nopass")).unwrap();
    assert!(acl.default_is_open() && !acl.unrestricted(UserId::DEFAULT));
}

#[test]
fn a_user_is_declared_once() {
    let mut acl = new_acl();
    for line in ["default on", "u on"] {
        acl.declare_user(&words(line)).unwrap();
        assert!(
            acl.declare_user(&words(line))
                .unwrap_err()
                .contains("Duplicate user"),
            "{line}"
        );
    }
    let error = acl.declare_user(&words("v hunter2")).unwrap_err();
    assert_eq!(
        error,
        "Error in user declaration 'v': Syntax error (rule 1, not shown as it may be a password)"
    );
}

#[test]
fn the_rule_at_fault_is_quoted_unless_it_may_be_a_password() {
    let cases = [
        ("on nopass everything", "'everything'"),
        ("on >sesame allchanels", "'allchanels'"),
        ("on >sesame Onn", "'Onn'"),
        ("on >sesame +@pubsb", "'+@pubsb'"),
        ("on >sesame @all", "'@all'"),
        ("allchannels &news.*", "'&news.*'"),
        ("%X~key", "'%X~key'"),
        ("+config|get|x", "'+config|get|x'"),
        ("on (+publish &a oops)", "'(+publish &a oops)'"),
        ("on (+publish &a", "'(+publish'"),
        ("&* &\u{1b}[2J", "'&\\x1b[2J'"),
        ("on <sesame", "(rule 2,"),
        ("on #sesame", "(rule 2,"),
        ("on !sesame", "(rule 2,"),
        ("on >open sesame", "(rule 3,"),
        ("on \">open sesame\"", "(rule 2,"),
        ("on sesame7", "(rule 2,"),
        ("on +@all>sesame", "(rule 2,"),
        ("on &a (+ping #sesame)", "(rule 3,"),
    ];
    for (rules, expected) in cases {
        let error = loaded(format!("user c {rules}")).unwrap_err();
        assert!(error.starts_with("users.acl:1: "), "{rules}: {error}");
        assert!(error.contains(expected), "{rules}: {error}");
        assert!(!error.contains("sesame"), "{rules}: {error}");
    }
}
