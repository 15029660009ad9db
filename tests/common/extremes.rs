//! Runs the socket tests again, with the size settings at their smallest and their largest.
//!
//! Each test runs in a child process, whose servers all get the flags in [`FLAGS`]. A test's own
//! flags come later, and so prevail. The settings are found by asking the program, so a new one is
//! covered without a change here.
//!
//! A test may well fail then, since a small limit refuses what it sends. But no server may crash or
//! stop answering, no client may wait in vain, and a large limit has no reason to refuse anything.

use std::env;
use std::process::Command;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use super::{PATIENCE, PROGRAM};

/// The variable that has the flags, with commas between the words.
const FLAGS: &str = "EXTREME_FLAGS";
/// How a child says that a server has crashed or hung.
pub const SERVER_FAULT: &str = "The server is at fault";
/// Set for a test's first try. Many tests wait for what a small limit has refused.
const HURRY: &str = "EXTREME_HURRY";
const LARGEST: [&str; 2] = ["18446744073709551615", "9223372036854775807"];
/// These allow no subscription, or no kept message, and would end many tests at their first line.
const LEAVE_NOTHING: [&str; 3] = ["maxmemory 1", "history-memory 1", "history-memory 0"];
/// Most tests sleep more than they compute.
const TESTS_AT_ONCE: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    /// It may refuse a request or close a client.
    Smallest,
    Largest,
    /// A 0, which mostly means no limit.
    Zero,
}

#[derive(Clone)]
pub struct Extreme {
    pub end: End,
    /// The setting, or `all`.
    pub name: String,
    pub flags: Vec<String>,
}

/// The flags that this process has to give its servers.
pub fn imposed_flags() -> Vec<String> {
    let flags = env::var(FLAGS).unwrap_or_default();
    flags.split_terminator(',').map(String::from).collect()
}

/// How long this process waits for a reply or a condition.
pub fn patience() -> Duration {
    match env::var_os(HURRY) {
        Some(_) => Duration::from_secs(1),
        None => PATIENCE,
    }
}

fn output_of(command: &mut Command) -> (bool, String) {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into();
    (output.status.success(), text)
}

/// Each end of each size setting.
pub fn each_extreme() -> Vec<Extreme> {
    let mut extremes = Vec::new();
    let mut add = |end, flag: &str, value: &str| {
        extremes.push(Extreme {
            end,
            name: flag.trim_start_matches('-').into(),
            flags: vec![flag.into(), value.into()],
        });
    };
    // The help is made from the table of settings.
    let (_, help) = output_of(Command::new(PROGRAM).arg("--help"));
    let first_words = help.lines().filter_map(|it| it.split_whitespace().next());
    for flag in first_words.filter(|word| word.starts_with("--")) {
        let takes =
            |value: &str| output_of(Command::new(PROGRAM).args(["--check-config", flag, value])).0;
        // A size takes a unit. So does a text, but that takes anything.
        if !takes("1gb") || takes("1xy") {
            continue;
        }
        let mut powers = (0..30).map(|exponent| (1 << exponent).to_string());
        add(End::Smallest, flag, &powers.find(|it| takes(it)).unwrap());
        add(
            End::Largest,
            flag,
            LARGEST.iter().find(|it| takes(it)).unwrap(),
        );
        if takes("0") {
            add(End::Zero, flag, "0");
        }
    }
    // This one holds several sizes. 127kb is just short of a whole read.
    let ends = [End::Smallest, End::Smallest, End::Largest, End::Zero];
    for (end, size) in ends.into_iter().zip(["1", "127kb", LARGEST[1], "0"]) {
        for class in ["normal", "pubsub"] {
            let limit = format!("{class} {size} {size} 1");
            add(end, "--client-output-buffer-limit", &limit);
        }
    }
    assert!(extremes.len() > 25);
    extremes
}

/// All the settings at one end together.
pub fn all_at(end: End, extremes: &[Extreme]) -> Extreme {
    // In reverse, as the smallest value of a setting is listed first and the last flag prevails.
    let alike = extremes.iter().rev().filter(|extreme| extreme.end == end);
    let alike = alike.filter(|extreme| !LEAVE_NOTHING.contains(&&*extreme.title()));
    Extreme {
        end,
        name: "all".into(),
        flags: alike.flat_map(|extreme| extreme.flags.clone()).collect(),
    }
}

/// The tests of this program, and what is known of them. Each list has beginnings of names.
pub struct Suite {
    /// Tests of a limit that they do not set themselves. They are left out where it is lifted.
    pub need_the_defaults: &'static [&'static str],
    /// Tests that wait for a message that is refused or not kept, or write and do not read.
    pub may_wait: &'static [&'static str],
    /// Those that `make test` has time for.
    pub sample: &'static [&'static str],
}

impl Suite {
    pub fn run_sample(&self) {
        let extremes = each_extreme();
        let extremes = [End::Smallest, End::Largest].map(|end| all_at(end, &extremes));
        self.run(&extremes, self.sample);
    }

    /// One small limit would hide another, so each has a run of its own. `EXTREMES` picks some runs
    /// by a part of their titles, and `TESTS` some tests by the beginnings of their names.
    pub fn run_all(&self) {
        let mut extremes = each_extreme();
        let together = [End::Smallest, End::Largest, End::Zero].map(|it| all_at(it, &extremes));
        // The other settings follow this one only while they are not given.
        extremes.retain(|it| it.end == End::Smallest || it.name == "memory-limit");
        extremes.extend(together);
        let choice = env::var("EXTREMES").unwrap_or_default();
        extremes.retain(|extreme| extreme.title().contains(&choice));
        let tests = env::var("TESTS").unwrap_or_default();
        self.run(&extremes, &Vec::from_iter(tests.split(' ')));
    }

    fn run(&self, extremes: &[Extreme], prefixes: &[&str]) {
        let (_, listing) = output_of(Command::new(env::current_exe().unwrap()).arg("--list"));
        let names = listing.lines().filter_map(|it| it.strip_suffix(": test"));
        let mut names = Vec::from_iter(names.filter(|it| !it.starts_with("size_settings::")));
        names.retain(|name| prefixes.iter().any(|it| name.starts_with(it)));
        assert!(!names.is_empty() && !extremes.is_empty());

        let faults = Mutex::new(Vec::new());
        for extreme in extremes {
            println!("{}", extreme.title());
            let queue = Mutex::new(names.iter());
            let next = || queue.lock().unwrap().next();
            let work = || {
                while let Some(name) = next() {
                    let fault = self.fault_in(name, extreme);
                    faults.lock().unwrap().extend(fault);
                }
            };
            thread::scope(|scope| (0..TESTS_AT_ONCE).for_each(|_| _ = scope.spawn(work)));
        }
        let faults = faults.into_inner().unwrap();
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }

    /// Runs one test. A fault is given as the command that repeats it.
    fn fault_in(&self, name: &str, extreme: &Extreme) -> Option<String> {
        let is_listed = |list: &[&str]| list.iter().any(|it| name.starts_with(it));
        if extreme.end != End::Smallest && is_listed(self.need_the_defaults) {
            return None;
        }
        let flags = extreme.flags.join(",");
        let try_once = |child: &mut Command| {
            let (has_passed, output) = output_of(child.args(["--exact", name]).env(FLAGS, &flags));
            let verdict = match extreme.end {
                _ if output.contains(SERVER_FAULT) => "a server crashes or hangs",
                _ if has_passed => return None,
                End::Largest | End::Zero => "it fails",
                _ if is_left_waiting(&output) && !is_listed(self.may_wait) => "it waits in vain",
                End::Smallest => return None,
            };
            Some((verdict, output))
        };
        // A crash is believed at once. All else may come of the hurry.
        let child = || Command::new(env::current_exe().unwrap());
        let (verdict, output) = match try_once(child().env(HURRY, "1"))? {
            (verdict, output) if output.contains(SERVER_FAULT) => (verdict, output),
            _ => try_once(&mut child())?,
        };
        println!("{name}: {verdict}\n{output:.3000}");
        let suite = env!("CARGO_CRATE_NAME");
        Some(format!(
            "{FLAGS}='{flags}' cargo test --test {suite} {name}  # {verdict}"
        ))
    }
}

/// Whether a test's first failure is a client that got neither an answer nor an end.
fn is_left_waiting(output: &str) -> bool {
    let mut parts = output.split("panicked at ").take(2);
    parts.any(|part| part.contains("WouldBlock"))
}

impl Extreme {
    pub fn title(&self) -> String {
        match &self.flags[..] {
            [_, value] => format!("{} {value}", self.name),
            _ => format!("{} {:?}", self.name, self.end).to_lowercase(),
        }
    }
}
