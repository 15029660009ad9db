//! The tour's transcripts, played on a fresh server each, and the limits that it gives for DEBUG.

use crate::common::{Connection, Server, Value, eventually, request};
use crate::{in_project, read};

/// Commands that one client sends together, and the output that the tour shows for the last.
struct Step {
    client: usize,
    commands: Vec<String>,
    shown: String,
}

fn transcripts(kind: &str) -> Vec<Vec<Step>> {
    let tour = read(&in_project("docs/tour.md"));
    let parse = |block: &str| {
        let mut steps: Vec<Step> = Vec::new();
        for line in block.split("```").next().unwrap().lines() {
            let typed = line
                .split_once("> ")
                .and_then(|(n, rest)| Some((n.parse().ok()?, rest)));
            match (typed, steps.last_mut()) {
                (Some((client, command)), Some(last))
                    if last.client == client && last.shown.is_empty() =>
                {
                    last.commands.push(command.into());
                }
                (Some((client, command)), _) => {
                    steps.push(Step {
                        client,
                        commands: vec![command.into()],
                        shown: String::new(),
                    });
                }
                (None, last) => last.unwrap().shown += &format!("{line}\n"),
            }
        }
        steps
    };
    let found: Vec<_> = tour
        .split(&format!("```{kind}\n"))
        .skip(1)
        .map(parse)
        .collect();
    assert!(!found.is_empty());
    found
}

/// Sends a step's commands, and returns the last reply as redis-cli prints it.
fn play(server: &Server, clients: &mut Vec<Connection>, step: &Step) -> String {
    clients.resize_with(clients.len().max(step.client), || server.connect());
    let client = &mut clients[step.client - 1];
    client.send(step.commands.join("\r\n") + "\r\n");
    let mut printed = String::new();
    for command in &step.commands {
        let confirmations = if command.contains("SUBSCRIBE ") {
            command.matches(' ').count()
        } else {
            1
        };
        for _ in 0..confirmations {
            printed = loop {
                match client.read() {
                    Value::List(push) if push[0].text().ends_with("message") => {}
                    Value::Integer(number) => break format!("(integer) {number}\n"),
                    Value::Text(text) => break text.trim_start_matches("txt:").to_owned(),
                    Value::Error(error) => panic!("{command}: {error}"),
                    _ => break String::new(),
                }
            };
        }
    }
    printed
}

/// Bucket numbers depend on the hash key, and a line of `...` stands for any lines.
fn agrees(shown: &str, printed: &str) -> bool {
    let mask = |text: &str| {
        (0..4).fold(text.to_owned(), |text, n| {
            text.replace(&format!(" [{n}]"), " []")
        })
    };
    let pieces: Vec<_> = mask(shown)
        .split("...\n")
        .map(glob::Pattern::escape)
        .collect();
    glob::Pattern::new(&pieces.join("*"))
        .unwrap()
        .matches(&mask(printed))
}

#[test]
fn the_transcripts_are_what_the_server_prints() {
    for steps in transcripts("transcript") {
        let (server, mut clients) = (Server::start(&["--enable-debug-command", "local"]), vec![]);
        for step in steps {
            let printed = play(&server, &mut clients, &step);
            assert!(
                step.shown.is_empty() || agrees(&step.shown, &printed),
                "{printed}"
            );
        }
    }
}

#[test]
fn the_narration_is_what_the_server_logs() {
    for steps in transcripts("narration") {
        let (server, mut clients) = (Server::start(&["--loglevel", "debug"]), vec![]);
        steps
            .iter()
            .for_each(|step| _ = play(&server, &mut clients, step));
        let story = |line: &str| {
            let (client, event) = line.split_once(" . ")?.1.split_once(": ")?;
            Some(format!("{}: {event}\n", client.split(' ').next()?))
        };
        let told = || server.log().lines().filter_map(story).collect::<String>();
        eventually("the log tells the story", || {
            told().ends_with(&steps.last().unwrap().shown)
        });
    }
}

#[test]
fn debug_is_off_unless_enabled() {
    let reply = Server::start(&[]).connect().call("DEBUG PUBSUB");
    assert!(
        matches!(reply, Value::Error(text) if text.starts_with("ERR DEBUG command not allowed"))
    );
}

#[test]
fn the_picture_is_bounded_and_its_names_are_escaped() {
    let server = Server::start(&["--enable-debug-command", "yes"]);
    let (mut subscriber, mut observer) = (server.connect(), server.connect());
    subscriber
        .send(request(&[&b"subscribe"[..], b"a\"];\n\\\xff&lt;"]))
        .read();
    let dot = observer.call("DEBUG PUBSUB DOT");
    assert!(
        dot.text()
            .contains(r#"[label="\"a\\\"];\\n\\\\\\xff&amp;lt;\""];"#),
        "{dot:?}"
    );

    for number in 0..2000 {
        let name = format!("{number:0500}");
        subscriber.call(&format!("{}SUBSCRIBE {name}", ["", "P", "S"][number % 3]));
    }
    for command in ["DEBUG PUBSUB", "DEBUG PUBSUB DOT"] {
        let picture = observer.call(command);
        assert!(picture.text().contains("...") && picture.text().len() < 64 * 1024);
    }
}
