//! Holds the README, the tour and the code map to the code.

#[path = "../common/mod.rs"]
mod common;
mod layers;
mod links;
mod tour;

use std::fs;
use std::path::{Path, PathBuf};

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[track_caller]
fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn files(pattern: &str) -> Vec<PathBuf> {
    let root = glob::Pattern::escape(env!("CARGO_MANIFEST_DIR"));
    glob::glob(&format!("{root}/{pattern}"))
        .unwrap()
        .map(Result::unwrap)
        .collect()
}

/// The identifier at the start of `text`.
fn identifier(text: &str) -> &str {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .next()
        .unwrap()
}
