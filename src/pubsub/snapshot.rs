//! A picture of the dicts and lists, as text or for Graphviz. Every part of it is cut to a size.

use std::fmt::Write;

use super::PubSub;
use super::lists::Topic;
use crate::client::{ClientId, Clients, Kind};
use crate::dict::{Dict, DictEntry};
use crate::name::Name;
use crate::split_args::push_quoted;

const BUCKETS_SEARCHED: usize = 4096;
const BUCKETS_SHOWN: usize = 16;
/// Of a chain or a list.
const NODES_SHOWN: usize = 8;
const NAME_BYTES_SHOWN: usize = 40;

/// A tree of labels, in which each node's children are a linked list or a table's buckets.
struct Node {
    label: String,
    /// Whether the children link to each other, and not only to their parent.
    is_list: bool,
    children: Vec<Node>,
}

impl Node {
    fn leaf(label: String) -> Self {
        Self {
            label,
            is_list: false,
            children: Vec::new(),
        }
    }

    fn list(label: String, mut nodes: impl Iterator<Item = Node>) -> Self {
        let mut children = Vec::from_iter(nodes.by_ref().take(NODES_SHOWN));
        children.extend(nodes.next().map(|_| Node::leaf("...".into())));
        Self {
            label,
            is_list: true,
            children,
        }
    }
}

pub struct Snapshot(Vec<Node>);

impl Snapshot {
    pub fn of(pubsub: &PubSub, clients: &Clients) -> Self {
        let client = |id: ClientId| format!("client {}", clients[id].number);
        let entry = |entry: &DictEntry<Name, Topic>| {
            let subscribers = pubsub
                .subscribers(&entry.value)
                .map(|node| Node::leaf(client(node.client)));
            Node::list(quoted(entry.key()), subscribers)
        };
        let patterns = pubsub
            .pubsub_patterns
            .iter(&pubsub.pattern_nodes)
            .map(|node| {
                let pattern = quoted(pubsub.topics(Kind::Pattern)[node.pattern].key());
                Node::leaf(format!("{{{}, {pattern}}}", client(node.client)))
            });
        Self(vec![
            dict("pubsub_channels", pubsub.topics(Kind::Channel), entry),
            Node::list(
                format!("pubsub_patterns len={}", pubsub.pubsub_patterns.len()),
                patterns,
            ),
            dict("distinct_patterns", pubsub.topics(Kind::Pattern), entry),
            dict("pubsubshard_channels", pubsub.topics(Kind::Shard), entry),
        ])
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        self.0
            .iter()
            .for_each(|node| write_text(&mut text, node, 0));
        text
    }

    pub fn dot(&self) -> String {
        let mut dot = String::from("digraph pubsub {\n  rankdir=LR;\n  node [shape=box];\n");
        let mut count = 0;
        self.0
            .iter()
            .for_each(|node| _ = write_dot(&mut dot, node, &mut count));
        dot + "}\n"
    }
}

fn dict(
    name: &str,
    dict: &Dict<Name, Topic>,
    entry: impl Fn(&DictEntry<Name, Topic>) -> Node + Copy,
) -> Node {
    let tables = dict.tables().iter().enumerate().map(|(table, ht)| {
        let first = if table == 0 {
            dict.rehashidx().unwrap_or(0)
        } else {
            0
        };
        let end = ht.size().min(first + BUCKETS_SEARCHED);
        let chains =
            (first..end).map(|at| Node::list(format!("[{at}]"), dict.chain(table, at).map(entry)));
        let mut used = chains.filter(|chain| !chain.children.is_empty());
        let mut children = Vec::from_iter(used.by_ref().take(BUCKETS_SHOWN));
        if used.next().is_some() || end < ht.size() {
            children.push(Node::leaf("...".into()));
        }
        Node {
            label: format!("ht[{table}] size={}", ht.size()),
            is_list: false,
            children,
        }
    });
    let rehashidx = dict.rehashidx().map_or(-1, |at| at as i64);
    let label = format!("{name} used={} rehashidx={rehashidx}", dict.len());
    Node {
        label,
        is_list: false,
        children: tables.collect(),
    }
}

fn quoted(name: &[u8]) -> String {
    let mut text = Vec::new();
    push_quoted(&mut text, &name[..name.len().min(NAME_BYTES_SHOWN)]);
    String::from_utf8_lossy(&text).into_owned()
        + if name.len() > NAME_BYTES_SHOWN {
            "..."
        } else {
            ""
        }
}

fn write_text(text: &mut String, node: &Node, depth: usize) {
    _ = write!(text, "{:indent$}{}", "", node.label, indent = 2 * depth);
    if node.is_list && node.children.iter().all(|child| child.children.is_empty()) {
        for (at, child) in node.children.iter().enumerate() {
            _ = write!(
                text,
                " {} {}",
                if at == 0 { "->" } else { "<->" },
                child.label
            );
        }
        text.push('\n');
    } else {
        text.push('\n');
        node.children
            .iter()
            .for_each(|child| write_text(text, child, depth + 1));
    }
}

/// Returns the node's number.
fn write_dot(dot: &mut String, node: &Node, count: &mut usize) -> usize {
    *count += 1;
    let number = *count;
    let label = node
        .label
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('&', "&amp;");
    _ = writeln!(dot, "  n{number} [label=\"{label}\"];");
    let mut from = number;
    for child in &node.children {
        let to = write_dot(dot, child, count);
        _ = writeln!(dot, "  n{from} -> n{to};");
        from = if node.is_list { to } else { number };
    }
    number
}
