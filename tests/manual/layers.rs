//! Imports point one way, and the core does not know what is built around it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::path::PathBuf;

use crate::{files, identifier, in_project, read};

/// The names that lead from the crate's root to a module or an item.
type Path = Vec<String>;

struct Module {
    file: PathBuf,
    path: Path,
    /// Without comments and tests.
    code: String,
}

fn modules() -> Vec<Module> {
    let mut modules = Vec::new();
    for file in files("src/**/*.rs") {
        let relative = file.strip_prefix(in_project("src")).unwrap();
        let relative = relative.with_extension("").display().to_string();
        if relative.contains("tests")
            || relative.ends_with("invariants")
            || relative.starts_with("bin/")
            || relative == "lib"
        {
            continue;
        }
        let names = relative.split('/').filter(|&name| name != "mod");
        let source = read(&file);
        let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let is_code = |line: &&str| !line.trim_start().starts_with("//");
        modules.push(Module {
            path: names.map(String::from).collect(),
            code: Vec::from_iter(code.lines().filter(is_code)).join("\n"),
            file,
        });
    }
    modules
}

/// Reads `a::{b, c::d}` from the start of `text`, adds its paths to `found`, and gives the rest.
fn read_tree<'a>(text: &'a str, mut prefix: Path, found: &mut Vec<Path>) -> &'a str {
    let text = text.trim_start();
    if let Some(mut rest) = text.strip_prefix('{') {
        loop {
            rest = read_tree(rest, prefix.clone(), found);
            let end = rest.find([',', '}']).unwrap();
            if rest[end..].starts_with('}') {
                return &rest[end + 1..];
            }
            rest = &rest[end + 1..];
        }
    }
    let name = identifier(text);
    match name {
        "crate" => prefix.clear(),
        "super" => _ = prefix.pop(),
        "self" | "" => {}
        name => prefix.push(name.into()),
    }
    match text[name.len()..].strip_prefix("::") {
        Some(rest) => read_tree(rest, prefix, found),
        None => {
            found.push(prefix);
            &text[name.len()..]
        }
    }
}

/// Everything that `code`, in the module at `path`, names through `crate::` or `super::`.
fn imports(path: &Path, mut code: &str) -> Vec<Path> {
    let mut found = Vec::new();
    let next = |code: &str| ["crate::", "super::"].map(|root| code.find(root));
    while let Some(at) = next(code).into_iter().flatten().min() {
        code = read_tree(&code[at..], path.clone(), &mut found);
    }
    found.retain(|path| !path.is_empty());
    found
}

#[test]
fn grouped_imports_are_read_whole() {
    let code = "use crate::{a, b::{self, C as D},\n}; use super::super::e::F; crate::g::h();";
    let found = imports(&["x", "y", "z"].map(String::from).into(), code);
    let found = Vec::from_iter(found.iter().map(|path| path.join("::")));
    assert_eq!(found, ["a", "b", "b::C", "x::e::F", "g::h"]);
}

#[test]
fn a_module_imports_only_from_the_layers_below_it() {
    let lib = read(&in_project("src/lib.rs"));
    let module = |line| str::split_once(line, "mod ").map(|(_, name)| identifier(name));
    let layer = |group| {
        let lines = str::lines(group).filter(|line| !line.starts_with("//"));
        Vec::from_iter(lines.filter_map(module))
    };
    let layers = Vec::from_iter(lib.split("\n\n").map(layer));
    let depth = |name: &str| layers.iter().position(|layer| layer.contains(&name));

    let mut checked = 0;
    for Module { file, path, code } in modules() {
        for import in imports(&path, &code) {
            let other = &import[0];
            let is_below = depth(other).is_none() || depth(other) > depth(&path[0]);
            assert!(*other == path[0] || is_below, "{file:?} imports {other}");
            checked += 1;
        }
    }
    assert!(checked > 100);
}

/// A file may use what its parent defines, such as the struct that it adds methods to.
#[test]
fn no_files_import_each_other_in_a_circle() {
    let modules = modules();
    let mut edges = BTreeMap::new();
    for module in &modules {
        let mut others = BTreeSet::new();
        for import in imports(&module.path, &module.code) {
            let homes = modules.iter().filter(|it| import.starts_with(&it.path));
            let home = homes.max_by_key(|it| it.path.len());
            let home = home.filter(|it| !module.path.starts_with(&it.path));
            others.extend(home.map(|it| &it.file));
        }
        edges.insert(&module.file, others);
    }
    assert!(edges.values().flatten().count() > 100);

    assert_no_circle(edges);
}

#[track_caller]
fn assert_no_circle<Node: Ord + Clone + Debug>(mut edges: BTreeMap<Node, BTreeSet<Node>>) {
    // One that imports none of the rest, or that none of them imports, is in no circle.
    loop {
        let rest = edges.clone();
        edges.retain(|node, others| {
            others.iter().any(|other| rest.contains_key(other))
                && rest.values().any(|others| others.contains(node))
        });
        if edges.len() == rest.len() {
            break;
        }
    }
    assert!(edges.is_empty(), "in a circle: {:#?}", edges.keys());
}

/// Files that add methods to one struct import nothing of each other, so this follows `self.name(`.
#[test]
fn no_files_call_each_others_methods_in_a_circle() {
    let modules = modules();
    let mut blocks = Vec::new();
    let mut homes = BTreeMap::new();
    for module in modules.iter().filter(|it| it.path[0] != "sim") {
        for block in module.code.split("\nimpl").skip(1) {
            let (heading, body) = block.split_once('\n').unwrap_or_default();
            if heading.contains(" for ") {
                continue;
            }
            let subject = heading.rsplit("> ").find(|it| *it != "{").unwrap();
            let subject = (&module.path[0], identifier(subject.trim_start()));
            let body = body.split("\n}").next().unwrap();
            for method in body.split(" fn ").skip(1).map(identifier) {
                homes.insert((subject, method), &module.file);
            }
            blocks.push((subject, &module.file, body));
        }
    }

    let mut edges = BTreeMap::<_, BTreeSet<_>>::new();
    for (subject, file, body) in blocks {
        for after_self in body.split("self").skip(1) {
            let member = after_self
                .trim_start()
                .strip_prefix('.')
                .unwrap_or_default();
            let name = identifier(member);
            if member[name.len()..].starts_with('(')
                && let Some(&home) = homes.get(&(subject, name))
                && home != file
            {
                edges
                    .entry((subject, file))
                    .or_default()
                    .insert((subject, home));
            }
        }
    }
    assert!(edges.values().flatten().count() > 100);
    assert_no_circle(edges);
}

/// Files can be free of circles while their folders need each other.
#[test]
fn no_parts_of_the_relay_import_each_other_in_a_circle() {
    let modules = modules();
    let mut edges = BTreeMap::<Path, BTreeSet<Path>>::new();
    for module in modules.iter().filter(|it| it.path[0] == "relay") {
        for import in imports(&module.path, &module.code) {
            let home = home_of(import, &modules);
            let fork = module.path.iter().zip(&home).position(|(a, b)| a != b);
            if let Some(fork @ 1..) = fork {
                let others = edges.entry(module.path[..=fork].into()).or_default();
                others.insert(home[..=fork].into());
            }
        }
    }
    let name = |part: &str| ["relay", part].map(String::from).to_vec();
    assert!(edges[&name("passthrough")].contains(&name("handlers")));
    assert_no_circle(edges);
}

/// The module that defines an item. A folder may only be passing on that of one of its files.
fn home_of(item: Path, modules: &[Module]) -> Path {
    let homes = modules.iter().filter(|it| item.starts_with(&it.path));
    let Some(home) = homes.max_by_key(|it| it.path.len()) else {
        return item;
    };
    let mut passed_on = Vec::new();
    for statement in home.code.split("pub use ").skip(1) {
        read_tree(statement, home.path.clone(), &mut passed_on);
    }
    let name = item.get(home.path.len());
    match passed_on
        .into_iter()
        .find(|it| it.last() == name && *it != item)
    {
        Some(origin) => home_of(origin, modules),
        None => home.path.clone(),
    }
}

#[test]
fn the_relays_state_machines_do_not_know_the_server() {
    let parts = "link topology subscriptions messages passthrough/conduit";
    for part in parts.split(' ') {
        let sources = files(&format!("src/relay/{part}/*.rs"));
        assert!(!sources.is_empty(), "{part}");
        for module in modules().iter().filter(|it| sources.contains(&it.file)) {
            let knows_it = words(&module.code).any(|word| word == "Server");
            assert!(!knows_it, "{:?}", module.file);
        }
    }
}

#[test]
fn every_part_of_the_relay_has_a_test_of_its_own() {
    let parts = files("src/relay/*/mod.rs");
    assert!(parts.len() >= 7);
    for part in parts {
        let name = part.parent().unwrap().file_name().unwrap().display();
        let sources = files(&format!("src/relay/{name}/**/*.rs"));
        let has_test = sources.iter().any(|file| read(file).contains("#[test]"));
        assert!(has_test, "{name}");
    }
}

fn is_core(module: &Module) -> bool {
    let core = "pubsub client commands server networking resp output";
    core.split(' ').any(|name| name == module.path[0])
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    let words = code.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.filter(|word| !word.is_empty())
}

#[test]
fn nothing_outside_the_core_adds_methods_to_it() {
    for module in modules().iter().filter(|it| !is_core(it)) {
        let blocks = module.code.lines().filter(|line| line.starts_with("impl"));
        for subject in blocks.filter_map(|line| words(line).last()) {
            let is_cores = ["Server", "Clients", "PubSub"].contains(&subject);
            assert!(!is_cores, "{:?} adds to {subject}", module.file);
        }
    }
}

#[test]
fn only_the_seam_downcasts() {
    let mut modules = modules();
    modules.retain(|it| it.code.contains("downcast") || it.code.contains("dyn Any"));
    let paths = Vec::from_iter(modules.iter().map(|module| module.path.join("::")));
    assert_eq!(paths, ["server::extension"]);
}

/// What the core offers to extensions and does not call itself. A new name here widens the seam.
const SEAM: [&str; 4] = [
    // Only a relay can miss messages of a channel whose history it keeps.
    "begin_new_epochs",
    // Pass-through queues our replies behind the upstream's, or merges the two.
    "capture_reply",
    // Only a relay's EXEC may find that it cannot start yet.
    "postpone_executing",
    // A relay cannot refuse a name that is too costly to match, so it asks for the cost first.
    "search_work",
];

/// A part of the relay is one under any name, so this asks who calls it. The readers in `resp` are
/// left out: they know only the protocol.
#[test]
fn the_core_has_no_function_that_only_the_relay_calls() {
    let modules = modules();
    let mut in_relay = BTreeSet::new();
    let mut elsewhere = BTreeMap::<&str, usize>::new();
    for module in modules.iter().filter(|it| it.path[0] != "sim") {
        for word in words(&module.code) {
            if module.path[0] == "relay" {
                in_relay.insert(word);
            } else {
                *elsewhere.entry(word).or_default() += 1;
            }
        }
    }
    let core = modules
        .iter()
        .filter(|it| is_core(it) && it.path[0] != "resp");
    let functions = core.flat_map(|module| module.code.split("pub fn ").skip(1).map(identifier));
    let relays = functions.filter(|name| elsewhere[name] == 1 && in_relay.contains(name));
    assert_eq!(BTreeSet::from_iter(relays), BTreeSet::from(SEAM));
}

#[test]
fn the_core_hardly_mentions_the_relay() {
    let mut mentions = modules();
    mentions.retain(is_core);
    assert!(mentions.len() > 30);
    mentions.retain(|module| read(&module.file).to_lowercase().contains("relay"));
    let files = Vec::from_iter(mentions.iter().map(|module| &module.file));
    assert!(files.len() <= 3, "{files:#?}");
}
