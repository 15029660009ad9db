//! `--help`, and the parts that the manual page shares with it.

use super::fields::Config;
use super::table::SECTIONS;

pub const PROGRAM: &str = "aecast-server";

/// The arguments of each way to call it.
pub const USAGES: &[&str] = &[
    "[FILE] [--NAME VALUE ...] [-]",
    "--check-config | --health-check [FILE] [--NAME VALUE ...] [-]",
    "--help | --man-page | --version",
];

pub const DESCRIPTION: &str = "\
Redis's pub/sub as a server of its own. FILE is in the format of redis.conf, and - reads more of
the same from standard input. Any directive is also a flag, and flags win.

Redis's settings for stored data, such as --save, are accepted and have no effect.";

pub const EXAMPLES: &[&str] = &[
    "--port 7777 --loglevel verbose",
    "/etc/redis/redis.conf --daemonize no",
];

/// A heading, and the flags under it.
pub struct Group {
    pub heading: String,
    pub flags: Vec<Flag>,
}

pub struct Flag {
    pub name: &'static str,
    /// A setting's default, or else what stands for the flag's arguments.
    pub value: String,
    pub help: &'static str,
}

fn flag(name: &'static str, value: &str, help: &'static str) -> Flag {
    let value = value.into();
    Flag { name, value, help }
}

/// Every flag that has an effect.
pub fn groups() -> Vec<Group> {
    let checks = Group {
        heading: "Checks, which start no server and fail with status 1".into(),
        flags: vec![
            flag(
                "check-config",
                "",
                "Report what a start would, without opening a port or making a file",
            ),
            flag(
                "health-check",
                "",
                "Ask the server that runs with these settings whether it is alive",
            ),
        ],
    };
    let directives = Group {
        heading: "Directives that may be repeated".into(),
        flags: vec![
            flag(
                "include",
                "PATH",
                "Read another file, or all that match a glob",
            ),
            flag(
                "user",
                "NAME RULE ...",
                "Declare a user, as ACL SETUSER would",
            ),
            flag(
                "rename-command",
                "OLD NEW",
                "Rename a command, or remove it if NEW is empty",
            ),
        ],
    };
    let mut groups = vec![checks, directives];
    let defaults = Config::default();
    for (heading, settings) in SECTIONS {
        let mut flags = Vec::new();
        for setting in *settings {
            let default = setting.get(&defaults).escape_ascii().to_string();
            let default = if default.is_empty() { "\"\"" } else { &default };
            flags.push(flag(setting.name, default, setting.help));
        }
        let heading = format!("{heading}, with defaults");
        groups.push(Group { heading, flags });
    }
    groups
}

/// The text of `--help`.
pub fn help() -> String {
    let mut text = String::new();
    for usage in USAGES {
        let lead = if text.is_empty() { "Usage:" } else { "" };
        text += &format!("{lead:6} {PROGRAM} {usage}\n");
    }
    text += &format!("\n{DESCRIPTION}\n\nExamples:\n");
    for example in EXAMPLES {
        text += &format!("  {PROGRAM} {example}\n");
    }
    for group in groups() {
        text += &format!("\n{}:\n", group.heading);
        for Flag { name, value, help } in group.flags {
            let call = format!("--{name} {value}");
            text += &format!("  {}\n      {help}\n", call.trim_end());
        }
    }
    text
}
