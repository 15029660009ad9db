//! The table agrees with itself, with `--help`, with `aecast.conf` and with the manual.

use std::collections::{BTreeSet, HashSet};

use super::differences;
use crate::config::setting::{Change, Setting, Storage};
use crate::config::{Config, catalog, from_bytes, help};

const EXAMPLE: &str = include_str!("../../../aecast.conf");
const MANUAL: &str = include_str!("../../../docs/configuration.md");

fn effective() -> impl Iterator<Item = &'static Setting> {
    catalog::all().filter(|row| matches!(row.storage, Storage::Field { .. }))
}

#[test]
fn no_name_comes_twice() {
    let mut seen = HashSet::new();
    for name in catalog::all().flat_map(Setting::names) {
        assert!(seen.insert(name), "{name}");
    }
}

#[test]
fn every_setting_accepts_its_own_default() {
    let defaults = Config::default();
    for row in catalog::all().filter(|row| row.name != "dir") {
        let mut config = defaults.clone();
        assert_eq!(
            row.set(&mut config, &row.get(&defaults)),
            Ok(()),
            "{}",
            row.name
        );
        assert_eq!(row.get(&config), row.get(&defaults), "{}", row.name);
    }
}

#[test]
fn help_lists_every_setting_with_an_effect() {
    let help = help();
    assert!(help.contains("  --port 6379\n"));
    for row in effective() {
        assert!(help.contains(&format!("  --{} ", row.name)), "{}", row.name);
    }
}

#[test]
fn the_example_file_shows_every_default_and_changes_only_bind() {
    let as_shipped = from_bytes(EXAMPLE.as_bytes()).unwrap();
    assert_eq!(differences(&as_shipped, &Config::default()), ["bind"]);

    let is_setting = |line: &&str| line.starts_with(char::is_alphabetic);
    let uncommented = EXAMPLE
        .lines()
        .map(|line| line.strip_prefix('#').unwrap_or(line));
    let lines = Vec::from_iter(uncommented.filter(is_setting));
    let names = BTreeSet::from_iter(lines.iter().filter_map(|line| line.split(' ').next()));
    assert_eq!(names, effective().map(|row| row.name).collect());

    let uncommented = from_bytes(lines.join("\n").as_bytes()).unwrap();
    assert_eq!(uncommented.dir, as_shipped.dir);
    assert_eq!(
        differences(
            &Config {
                dir: ".".into(),
                ..uncommented
            },
            &as_shipped
        ),
        [""; 0]
    );
}

#[test]
fn the_manual_gives_every_setting_with_its_default_and_whether_it_is_live() {
    let section = MANUAL
        .split("\n## ")
        .find(|text| text.starts_with("Settings\n"))
        .unwrap();
    let mut names = BTreeSet::new();
    for line in section.lines().filter(|line| line.starts_with("| `")) {
        let cells = Vec::from_iter(
            line.split('|')
                .map(|cell| cell.trim_matches([' ', '`', '†'])),
        );
        let name = cells[1];
        let default = cells[2];
        let live = cells[3];
        let row = catalog::find(name.as_bytes()).expect(name);
        let documented = from_bytes(format!("{name} {default}").as_bytes()).expect(name);
        assert!(
            name == "dir" || row.get(&documented) == row.get(&Config::default()),
            "{name}"
        );
        let expected = match row.change {
            Change::Allowed => "yes",
            Change::Protected => "protected",
            Change::Never => "no",
        };
        assert_eq!(live, expected, "{name}");
        names.insert(name);
    }
    assert_eq!(names, effective().map(|row| row.name).collect());
}

#[test]
fn the_manual_lists_every_refused_setting() {
    let (_, section) = MANUAL.split_once("that are refused").unwrap();
    for row in catalog::all().filter(|row| matches!(row.storage, Storage::Unsupported { .. })) {
        assert!(
            section.contains(&format!("| `{}`", row.name)),
            "{}",
            row.name
        );
    }
}
