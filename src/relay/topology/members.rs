//! What a node's answer to CLUSTER NODES says of the other members of its Cluster.

use std::collections::BTreeMap;

use super::slots::parse_address;
use crate::config::Endpoint;
use crate::resp::reply::Value;

/// Whether a listing shows that a node is not a working member. One from a node that serves no
/// slots shows nothing, since that may be the one that has left.
pub fn denies(listing: Value, node_id: &[u8]) -> bool {
    match listing {
        Value::List(ranges) => {
            let mut nodes = ranges.flat_map(|range| range.items().skip(2));
            let is_it = |node: Value| node.items().nth(2) == Some(Value::Text(node_id));
            ranges.len() > 0 && !nodes.any(is_it)
        }
        Value::Text(text) => {
            let is_it = |node: Node| node.id == node_id && !node.has_flag("fail");
            credible_nodes(text).is_some_and(|mut nodes| !nodes.any(is_it))
        }
        _ => false,
    }
}

/// The working masters that have no slots, by their ids. CLUSTER SLOTS leaves those out.
pub fn empty_masters(listing: Value, source: &Endpoint) -> Option<BTreeMap<Box<[u8]>, Endpoint>> {
    let nodes = credible_nodes(listing.text()?)?;
    let empty = nodes.filter(|it| it.has_flag("master") && !it.has_slots && !it.has_flag("fail"));
    let found = empty.filter_map(|it| Some((it.id.into(), it.endpoint(source)?)));
    Some(found.collect())
}

fn credible_nodes(text: &[u8]) -> Option<impl Iterator<Item = Node<'_>>> {
    let text = text.strip_prefix(b"txt:").unwrap_or(text);
    let nodes = || text.split(|&byte| byte == b'\n').filter_map(Node::parse);
    let is_credible = nodes().any(|node| node.has_flag("myself") && node.has_slots);
    is_credible.then(nodes)
}

/// A line of CLUSTER NODES.
struct Node<'a> {
    id: &'a [u8],
    /// `host:port@bus`, and perhaps more.
    address: &'a [u8],
    flags: &'a [u8],
    has_slots: bool,
}

impl<'a> Node<'a> {
    /// The id, the address, the flags, five more fields, and then the slots.
    fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.split(|&byte| byte == b' ');
        Some(Self {
            id: fields.next()?,
            address: fields.next()?,
            flags: fields.next()?,
            has_slots: fields.nth(5).is_some(),
        })
    }

    fn endpoint(&self, source: &Endpoint) -> Option<Endpoint> {
        let (address, _) = str::from_utf8(self.address).ok()?.split_once('@')?;
        parse_address(address, source).filter(|_| !self.has_flag("noaddr"))
    }

    fn has_flag(&self, flag: &str) -> bool {
        let mut flags = self.flags.split(|&byte| byte == b',');
        flags.any(|it| it == flag.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_master_with_slots_can_deny_a_node() {
        let me = "txt:me a:1@2 myself,master - 0 0 1 connected";
        let cases = [
            (" 0-9\nit a:3@4 slave me 0 0 1 connected\n", false),
            (" 0-9\nit a:3@4 master,fail? - 0 0 1 connected\n", false),
            (" 0-9\nit a:3@4 master,fail - 0 0 1 disconnected\n", true),
            (" 0-9\nother a:5@6 slave it 0 0 1 connected\n", true),
            ("\n", false),
        ];
        for (rest, expected) in cases {
            let listing = format!("{me}{rest}");
            let is_denied = denies(Value::Text(listing.as_bytes()), b"it");
            assert_eq!(is_denied, expected, "{rest}");
        }
    }
}
