//! Guesses how much a script will publish, which no request shows.
//!
//! The method is TCP's for the capacity of a path: begin with little in flight, and allow more for
//! as long as that goes well. A new script is taken to fill half of the window, so two calls run at
//! once. Every eight calls let one more run with them. But no more run at once than fill the window
//! with what came down the link while the last ones ran.
//!
//! A message does not say who has published it, so others' messages count against a script too.
//! That errs on the safe side, and it is also when the link has least room to spare.
//!
//! Most scripts publish nothing, as their text shows. Those are [`Silent`], and need no guess.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};

/// So many calls have to go well before one more may run at once.
const CALLS_PER_STEP: usize = 8;
/// The calls that a new script is credited with.
const HEAD_START: usize = 2 * CALLS_PER_STEP;
/// An application may write a new script for each call. Past this many, all others share a record.
const MOST_SCRIPTS: usize = 1024;
const PUBLISH: &[u8] = b"publish";
const OTHERS: Script = Script(0);
/// No guess is larger, so that an upstream without a limit has room for any number.
const LARGEST_GUESS: usize = 1 << 30;

/// Stands for a script's text or digest, or for a function's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Script(u64);

impl Script {
    pub fn called(word: &[u8]) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(word);
        Self(hasher.finish())
    }
}

/// How many clients may call scripts at once, beyond the number that is always safe.
///
/// Over a slow network that number would limit a steady load. So it rises while callers keep having to
/// wait, and falls back when they do not. A crowd that comes suddenly meets the safe number.
#[derive(Default)]
pub struct Allowance {
    pub extra_callers: usize,
    /// The callers that have got through the line since the last tick, with others still behind them.
    pub waits: usize,
}

impl Allowance {
    pub fn tick(&mut self, safe_callers: usize) {
        let callers = safe_callers + self.extra_callers;
        if std::mem::take(&mut self.waits) > 2 * callers {
            self.extra_callers += callers.div_ceil(4);
        } else {
            self.extra_callers -= self.extra_callers.div_ceil(4);
        }
    }
}

/// Which scripts name neither PUBLISH nor SPUBLISH.
#[derive(Default)]
pub struct Silent {
    /// For each text that has been read, and for the digests of those that are silent.
    verdicts: BTreeMap<Script, bool>,
}

impl Silent {
    /// Takes note of a script's text, and returns what stands for it.
    pub fn read(&mut self, text: &[u8]) -> Script {
        let script = Script::called(text);
        if self.verdicts.contains_key(&script) {
            return script;
        }
        if self.verdicts.len() >= 2 * MOST_SCRIPTS {
            self.verdicts.clear();
        }
        let is_silent = !text.windows(PUBLISH.len()).any(is_publish);
        self.verdicts.insert(script, is_silent);
        if is_silent {
            let digest = hex::encode(openssl::sha::sha1(text));
            self.verdicts
                .insert(Script::called(digest.as_bytes()), true);
        }
        script
    }

    /// Whether a call publishes nothing. A script may take a command's name from its `arguments`.
    pub fn has<'a>(&self, script: Script, mut arguments: impl Iterator<Item = &'a [u8]>) -> bool {
        self.verdicts.get(&script) == Some(&true) && !arguments.any(is_publish)
    }
}

fn is_publish(word: &[u8]) -> bool {
    word.eq_ignore_ascii_case(PUBLISH) || word.eq_ignore_ascii_case(b"spublish")
}

#[derive(Default)]
pub struct Scripts {
    /// How many calls of each have gone well.
    good_calls: BTreeMap<Script, usize>,
}

impl Scripts {
    /// What one call is taken to bring down a link whose window has `window_bytes`.
    pub fn guess(&self, script: Script, window_bytes: usize) -> usize {
        let good_calls = self.good_calls.get(&self.record_for(script));
        let at_once = good_calls.unwrap_or(&HEAD_START) / CALLS_PER_STEP;
        (window_bytes / at_once).min(LARGEST_GUESS)
    }

    /// Takes note of `calls` that have run, during which `received_bytes` came down the link.
    pub fn learn(
        &mut self,
        script: Script,
        calls: usize,
        received_bytes: usize,
        window_bytes: usize,
    ) {
        let bytes_per_call = (received_bytes / calls).max(1);
        let most_at_once = (window_bytes / bytes_per_call).max(1);
        let record = self.record_for(script);
        let good_calls = self.good_calls.entry(record).or_insert(HEAD_START);
        *good_calls = (*good_calls + calls).min(most_at_once.saturating_mul(CALLS_PER_STEP));
    }

    fn record_for(&self, script: Script) -> Script {
        let has_own = self.good_calls.len() < MOST_SCRIPTS || self.good_calls.contains_key(&script);
        if has_own { script } else { OTHERS }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: usize = 1 << 20;

    #[test]
    fn more_calls_run_at_once_for_as_long_as_they_publish_little() {
        let script = Script::called(b"a");
        let mut scripts = Scripts::default();
        let steps = [
            (64, 0, 10, "trust grows with the calls"),
            (9920, 10, 1250, "and goes on growing"),
            (2, WINDOW / 4, 4, "large messages end it at once"),
            (12, 0, 5, "it has to be earned again"),
            (1, 3 * WINDOW, 1, "one that overfills the window goes alone"),
        ];
        for (calls, bytes_per_call, at_once, why) in steps {
            scripts.learn(script, calls, calls * bytes_per_call, WINDOW);
            assert_eq!(scripts.guess(script, WINDOW), WINDOW / at_once, "{why}");
            assert_eq!(scripts.guess(Script::called(b"new"), WINDOW), WINDOW / 2);
        }
    }

    #[test]
    fn only_a_load_that_lasts_is_allowed_more_callers() {
        let mut allowance = Allowance::default();
        let mut after = |ticks, waits| {
            for _ in 0..ticks {
                allowance.waits = waits;
                allowance.tick(20);
            }
            allowance.extra_callers
        };
        assert_eq!(
            after(10, 40),
            0,
            "few get through while the upstream stalls"
        );
        assert_eq!(after(1, 1000), 5);
        assert_eq!(after(9, 1000), 174);
        assert_eq!(after(20, 0), 0);
    }

    #[test]
    fn a_call_is_silent_only_if_its_text_is_known_and_nothing_names_a_publish() {
        let mut silent = Silent::default();
        let texts = ["return 1", "redis.call('sPublish', 'a', 'b')"];
        texts.iter().for_each(|it| _ = silent.read(it.as_bytes()));
        let cases = [
            (texts[0], "publisher", true),
            ("e0e1f9fabfc9d4800c877a703b823ac0578ff8db", "", true),
            (texts[0], "SPUBLISH", false),
            (texts[1], "", false),
            ("return 2", "", false),
        ];
        for (word, argument, expected) in cases {
            let script = Script::called(word.as_bytes());
            let is_silent = silent.has(script, [argument.as_bytes()].into_iter());
            assert_eq!(is_silent, expected, "{word} {argument}");
        }
    }

    #[test]
    fn scripts_that_are_never_repeated_earn_trust_together() {
        let mut scripts = Scripts::default();
        for number in 0..MOST_SCRIPTS + 64 {
            scripts.learn(Script::called(&number.to_le_bytes()), 1, 0, WINDOW);
        }
        assert_eq!(scripts.good_calls.len(), MOST_SCRIPTS + 1);
        assert_eq!(scripts.guess(Script::called(b"new"), WINDOW), WINDOW / 10);
    }
}
