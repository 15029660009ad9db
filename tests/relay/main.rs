//! The relay over real sockets: in front of a second aecast, and of upstreams that follow a script.

#[path = "../common/mod.rs"]
mod common;

mod bursts;
mod cluster;
mod counts;
mod faults;
mod folding;
mod history;
mod lending;
mod limits;
mod long_names;
mod memory;
mod mock;
mod ordering;
mod outage;
mod passthrough;
mod roles;
mod setup;
mod shared_port;
mod size_settings;
mod waiting;

use common::{Connection, Server, Value, eventually};

fn relay_to(port: u16, flags: &[&str]) -> Server {
    let url = format!("redis://127.0.0.1:{port}");
    // A loaded machine must not look like a silent upstream.
    Server::start(&[&["--upstream", &url, "--upstream-timeout", "60"], flags].concat())
}

/// An aecast, and a relay in front of it.
fn pair(flags: &[&str]) -> (Server, Server) {
    let upstream = Server::start(&[]);
    let relay = relay_to(upstream.port, flags);
    wait_for(&relay, "upstream_state", "up");
    (upstream, relay)
}

#[track_caller]
fn wait_for(server: &Server, field: &str, value: &str) {
    let mut admin = server.connect();
    eventually(&format!("{field} is {value}"), || {
        admin.info(field) == value
    });
}

/// A value as its words with spaces between. An error begins with a dash.
fn words(value: &Value) -> String {
    match value {
        Value::Null => "nil".into(),
        Value::Integer(integer) => integer.to_string(),
        Value::Text(text) => text.clone(),
        Value::Error(text) => format!("-{text}"),
        Value::List(items) => Vec::from_iter(items.iter().map(words)).join(" "),
    }
}

trait Script {
    /// Sends inline commands, with semicolons between, in one write.
    fn say(&mut self, commands: &str) -> &mut Self;
    /// The next values are these, with semicolons between. One that ends in `...` is a beginning.
    fn hear(&mut self, values: &str) -> &mut Self;
}

impl Script for Connection {
    fn say(&mut self, commands: &str) -> &mut Self {
        self.send(commands.replace("; ", "\r\n") + "\r\n")
    }

    #[track_caller]
    fn hear(&mut self, values: &str) -> &mut Self {
        for expected in values.split("; ") {
            let heard = words(&self.read());
            let begins = expected
                .strip_suffix("...")
                .is_some_and(|start| heard.starts_with(start));
            assert!(
                begins || heard == expected,
                "expected {expected:.200}, got {heard:.200}"
            );
        }
        self
    }
}

fn resp3(server: &Server) -> Connection {
    let mut client = server.connect();
    client.call("HELLO 3");
    client
}
