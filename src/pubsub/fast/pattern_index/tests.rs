use std::collections::BTreeMap;
use std::num::NonZeroU32;

use fastrand::Rng;

use super::PatternIndex;
use crate::stringmatch::string_match;
use crate::work::Work;

fn id(number: usize) -> NonZeroU32 {
    NonZeroU32::new(number as u32 + 1).unwrap()
}

fn index_of(patterns: impl IntoIterator<Item = impl AsRef<[u8]>>) -> PatternIndex {
    let mut index = PatternIndex::default();
    for (number, pattern) in patterns.into_iter().enumerate() {
        index.insert(id(number), pattern.as_ref());
    }
    index.check_invariants();
    index
}

/// The sorted matches, and the work they took.
fn search(index: &mut PatternIndex, channel: &[u8]) -> (Vec<NonZeroU32>, Work) {
    let mut found = Vec::new();
    let work = index.find_matches(channel, &mut found);
    found.sort();
    (found, work)
}

#[test]
fn every_kind_of_key_finds_its_pattern_once() {
    let patterns = [
        "", "*", "a.b", "a.*", "*.b", "*.x.*", "?[.]?", r"\*\?*", "[a]*c?", "a.**",
    ];
    let cases: &[(&str, &[&str])] = &[
        ("", &[""]),
        ("a.b", &["*", "a.b", "a.*", "*.b", "?[.]?", "a.**"]),
        ("a.bcd", &["*", "a.*", "[a]*c?", "a.**"]),
        (".x.x.x.", &["*", "*.x.*"]),
        ("*?", &["*", r"\*\?*"]),
    ];
    let mut index = index_of(patterns);
    for &(channel, expected) in cases {
        let (found, _) = search(&mut index, channel.as_bytes());
        let found: Vec<_> = found
            .iter()
            .map(|id| patterns[id.get() as usize - 1])
            .collect();
        assert_eq!(found, expected, "on {channel:?}");
    }
}

#[test]
fn a_node_can_have_a_child_for_every_byte() {
    let pattern = |byte| [b'*', b'\\', byte, b'*'];
    let mut index = index_of((0..=u8::MAX).map(pattern));
    for byte in 0..=u8::MAX {
        assert_eq!(search(&mut index, &[byte]).0, [id(byte.into())]);
        index.remove(id(byte.into()), &pattern(byte));
    }
    index.check_invariants();
}

#[test]
fn work_follows_the_matches_and_not_the_number_of_patterns() {
    let long = "long".repeat(50);
    let huge = "huge".repeat(300);
    let shapes = [
        "app.N.*".to_owned(),
        "*.N.event".to_owned(),
        "*.N.*".to_owned(),
        "user:*:N".to_owned(),
        "app.*.N.*".to_owned(),
        "[ab]pp.N.?".to_owned(),
        format!("{long}.N.*"),
        format!("*{long}.N.*"),
        format!("*.N.{long}*"),
        format!("*{long}.N.{long}*"),
        format!("{huge}.N.*"),
        format!("*.N.{huge}"),
    ];
    for shape in shapes {
        let channel = shape
            .replace('N', "77")
            .replace(['*', '?'], "x")
            .replace("[ab]", "a");
        let [few, many] = [100, 1000].map(|count| {
            let mut index = index_of((0..count).map(|n| shape.replace('N', &n.to_string())));
            let (found, work) = search(&mut index, channel.as_bytes());
            assert_eq!(found, [id(77)], "{shape}");
            work
        });
        assert!(
            many * 2 <= few * 3,
            "{shape}: work grew from {few:?} to {many:?}"
        );
    }
}

fn random_string(rng: &mut Rng, pieces: &[&[u8]]) -> Vec<u8> {
    (0..rng.usize(..7))
        .flat_map(|_| pieces[rng.usize(..pieces.len())])
        .copied()
        .collect()
}

/// Grows and drains an index twice, comparing it with the plain walk after every change.
fn churn(seed: u64, capacity: usize, literals: &[&[u8]], syntax: &[&[u8]]) {
    let mut rng = Rng::with_seed(seed);
    let pieces = [literals, syntax].concat();
    let mut index = PatternIndex::default();
    let mut model = BTreeMap::<NonZeroU32, Vec<u8>>::new();
    let mut matches = 0;
    for growing in [true, false, true, false] {
        for step in 0..4 * capacity {
            let id = id(rng.usize(..capacity));
            if let Some(pattern) = model.remove(&id) {
                index.remove(id, &pattern);
            }
            let pattern = random_string(&mut rng, &pieces);
            if growing && !model.values().any(|other| *other == pattern) {
                index.insert(id, &pattern);
                model.insert(id, pattern);
            }

            let channel = random_string(&mut rng, literals);
            let plain_walk = model
                .iter()
                .filter(|(_, pattern)| string_match(pattern, &channel));
            let expected: Vec<_> = plain_walk.map(|(&id, _)| id).collect();
            assert_eq!(
                search(&mut index, &channel).0,
                expected,
                "{}",
                channel.escape_ascii()
            );
            assert_eq!(index.len(), model.len());
            matches += expected.len();
            if step % 32 == 0 {
                index.check_invariants();
            }
        }
    }
    assert!(matches > 4 * capacity, "only {matches} matches");

    for (id, pattern) in model {
        index.remove(id, &pattern);
    }
    index.check_invariants();
    assert_eq!(index.len(), 0);
}

#[test]
fn short_patterns_agree_with_the_plain_walk_under_churn() {
    let syntax: &[&[u8]] = &[b"*", b"*", b"*", b"?", b"[ab]", b"[^a]", b"[", b"]", b"\\"];
    churn(1, 300, &[b"a", b"b", b"ab", b".", b"\0", b"\xff"], syntax);
}

#[test]
fn literals_longer_than_a_key_agree_with_the_plain_walk_under_churn() {
    let huge = b"0123456789".repeat(103);
    churn(
        2,
        60,
        &[b"a", b"b", &huge[..23], &huge[..63], &huge],
        &[b"*", b"*", b"*", b"?"],
    );
}
