//! What the docs point at exists.

use crate::{files, identifier, read};

/// Each `[text](target)` outside of code blocks.
fn links(page: &str) -> Vec<(&str, &str)> {
    let lines = page.split("```").step_by(2).flat_map(str::lines);
    let links = lines.flat_map(|line| line.match_indices("](").map(|(at, _)| line.split_at(at)));
    links
        .filter_map(|(a, b)| Some((a.rsplit_once('[')?.1, b[2..].split_once(')')?.0)))
        .collect()
}

fn defines(source: &str, item: &str) -> bool {
    let lines = || {
        source
            .lines()
            .map(str::trim_start)
            .filter(|line| !line.starts_with("//"))
    };
    let follows = |keyword| {
        lines().any(|line| {
            line.split(keyword)
                .skip(1)
                .any(|rest| identifier(rest) == item)
        })
    };
    let is_field = |line: &str| {
        line.split(' ')
            .take(2)
            .any(|word| word.strip_suffix(':') == Some(item))
    };
    [
        "fn ",
        "struct ",
        "enum ",
        "trait ",
        "const ",
        "impl ",
        "impl<T: Transport> ",
        "for ",
    ]
    .into_iter()
    .any(follows)
        || lines().any(is_field)
}

fn has_heading(page: &str, anchor: &str) -> bool {
    page.lines()
        .filter(|line| line.starts_with('#'))
        .any(|line| {
            let title = line
                .trim_start_matches(['#', ' '])
                .to_lowercase()
                .replace(' ', "-");
            title.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "") == anchor
        })
}

#[test]
fn every_file_heading_and_item_that_the_docs_name_exists() {
    let (mut items, mut gone) = (0, Vec::new());
    for page in [files("README.md"), files("docs/*.md")].concat() {
        for (text, target) in links(&read(&page)) {
            let (path, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if path.is_empty() {
                page.clone()
            } else {
                page.with_file_name(path)
            };
            // A link to a module or a file is spelt like part of its path.
            let item = text
                .strip_prefix('`')
                .and_then(|text| text.strip_suffix('`'));
            let item = item.filter(|item| {
                path.ends_with(".rs")
                    && !path.ends_with(item)
                    && !path.split(['/', '.']).any(|part| part == *item)
            });
            items += usize::from(item.is_some());
            let exists = target.contains("://")
                || file.exists()
                    && (anchor.is_empty() || has_heading(&read(&file), anchor))
                    && item.is_none_or(|item| {
                        item.split("::").all(|name| defines(&read(&file), name))
                    });
            if !exists {
                gone.push(format!("{}: [{text}]({target})", page.display()));
            }
        }
    }
    assert!(gone.is_empty(), "{gone:#?}");
    assert!(items > 50);
}
