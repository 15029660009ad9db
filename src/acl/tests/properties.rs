//! Seeded runs of random rules: saved users load back, and checks agree with a plain model.

use fastrand::Rng;

use super::*;
use crate::stringmatch::string_match;

fn pick<'a>(rng: &mut Rng, choices: &'a str) -> &'a str {
    rng.choice(Vec::from_iter(choices.split(' '))).unwrap()
}

/// A short run of the bytes that mean something to one of the parsers.
fn awkward(rng: &mut Rng) -> Vec<u8> {
    (0..rng.usize(..4))
        .map(|_| *rng.choice(b"aB*\"'\\()#|~\xff\x07 \n\0").unwrap())
        .collect()
}

fn awkward_rule(rng: &mut Rng) -> Vec<u8> {
    match rng.u8(..10) {
        0..5 => [
            pick(rng, "& ~ %R~ %RW~ > +select| +json. (&").as_bytes(),
            &awkward(rng),
        ]
        .concat(),
        5..7 => [b"(", &quoted_if(true, awkward_rule(rng))[..], b")"].concat(),
        _ => pick(
            rng,
            "on nopass +@all -select +@fast -client|id +client &* ~* resetkeys",
        )
        .into(),
    }
}

#[test]
fn whatever_setuser_accepts_loads_back_from_either_file() {
    let mut rng = Rng::with_seed(1);
    for round in 0..200 {
        let mut acl = new_acl();
        for name in [b"default".to_vec(), awkward(&mut rng), awkward(&mut rng)] {
            for _ in 0..12 {
                // Many of these are refused, which must leave no trace.
                _ = acl.set_user(&name, &[&awkward_rule(&mut rng), &awkward_rule(&mut rng)]);
            }
        }
        let mut from_acl_file = new_acl();
        let mut from_config = new_acl();
        from_acl_file.set_pubsub_default(round % 2 == 0);
        from_acl_file.load(&acl.file_text(), "users.acl").unwrap();
        for line in acl.user_lines() {
            from_config.declare_user(&words(line)[1..]).unwrap();
        }
        for copy in [from_acl_file, from_config] {
            assert_eq!(copy.list(), acl.list(), "round {round}");
            assert_eq!(copy.file_text(), acl.file_text(), "round {round}");
        }
    }
}

/// Judges a request by reading one selector's rules from first to last.
fn model_allows(rules: &[&str], command: &str, args: [&str; 2]) -> bool {
    let parent = command.split('|').next().unwrap();
    let in_category = |category| {
        COMMANDS
            .iter()
            .any(|(name, of)| [command, parent].contains(name) && of.contains(&category))
    };
    let mut runs = false;
    let mut globs = Vec::new();
    for rule in rules {
        match rule.split_at(1) {
            ("&", glob) => globs.push(glob),
            ("r", _) => globs.clear(),
            (sign, name) => {
                let applies = ["@all", command, parent, &format!("{command}|{}", args[0])]
                    .contains(&name)
                    || name.strip_prefix('@').is_some_and(in_category);
                runs = if applies { sign == "+" } else { runs };
            }
        }
    }
    let has_channel = |arg: &&str| match command {
        "publish" | "subscribe" => globs
            .iter()
            .any(|it| string_match(it.as_bytes(), arg.as_bytes())),
        "psubscribe" => globs.contains(arg),
        _ => true,
    };
    runs && (globs.contains(&"*") || args.iter().all(has_channel))
}

#[test]
fn checks_agree_with_a_plain_reading_of_the_rules() {
    const RULES: &str = "+@all -@all +@slow -@slow +@pubsub -@admin +@fast -@connection +client \
        -client +client|id -client|kill +select|a +select|b -select -publish +publish|a +get \
        &a &b &a* &[ab] &? resetchannels";
    let mut rng = Rng::with_seed(2);
    for _ in 0..500 {
        let selectors = Vec::from_iter((0..rng.usize(1..4)).map(|_| {
            let mut rules = Vec::from_iter((0..rng.usize(..8)).map(|_| pick(&mut rng, RULES)));
            rules.extend((rng.u8(..4) == 0).then_some("&*"));
            rules
        }));
        let others = selectors[1..]
            .iter()
            .map(|rules| format!(" ({})", rules.join(" ")));
        let line = selectors[0].join(" ") + &String::from_iter(others);
        let (mut acl, user) = with_user(&line);
        // The second pass judges the shortened rules that were saved.
        for _ in 0..2 {
            for (command, _) in COMMANDS {
                let args = [(); 2].map(|()| pick(&mut rng, "a b ab a* [ab]"));
                let expected = selectors
                    .iter()
                    .any(|rules| model_allows(rules, command, args));
                let request = format!("{command} {}", args.join(" "));
                assert_eq!(
                    check(&acl, user, &request).is_ok(),
                    expected,
                    "{line} on {request}"
                );
                assert!(expected || !acl.unrestricted(user), "{line} on {request}");
            }
            acl.load(&acl.file_text(), "users.acl").unwrap();
        }
    }
}
