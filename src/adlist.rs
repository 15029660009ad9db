//! Intrusive doubly linked lists over an arena (Redis: `adlist.c`).
//!
//! Redis's lists are not intrusive: it allocates a node that points at the value. Here the value
//! holds its own links, one pair per list, so a subscription can leave its channel's list and its
//! client's list without searching either.
//!
//! Invariant: a value is unlinked from every list before its slot is freed.

use std::marker::PhantomData;

use crate::arena::{Arena, Index};

/// A value's place in one list (Redis: `listNode`).
#[derive(Clone, Copy, Default)]
pub struct Links {
    prev: Option<Index>,
    next: Option<Index>,
}

impl Links {
    pub fn next(&self) -> Option<Index> {
        self.next
    }
}

/// A value that can be in a list of the kind `L`, a marker type that picks one of its link pairs.
pub trait Linked<L> {
    fn links(&self) -> &Links;
    fn links_mut(&mut self) -> &mut Links;
}

pub struct List<L> {
    head: Option<Index>,
    tail: Option<Index>,
    len: u32,
    kind: PhantomData<L>,
}

impl<L> Default for List<L> {
    fn default() -> Self {
        Self {
            head: None,
            tail: None,
            len: 0,
            kind: PhantomData,
        }
    }
}

impl<L> List<L> {
    pub fn len(&self) -> usize {
        self.len as usize
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn first(&self) -> Option<Index> {
        self.head
    }

    /// Appends a value that is in no list of this kind (Redis: `listAddNodeTail`).
    pub fn add_node_tail<T: Linked<L>>(&mut self, nodes: &mut Arena<T>, node: Index) {
        *nodes[node].links_mut() = Links {
            prev: self.tail,
            next: None,
        };
        match self.tail {
            Some(tail) => nodes[tail].links_mut().next = Some(node),
            None => self.head = Some(node),
        }
        self.tail = Some(node);
        self.len += 1;
    }

    /// Takes a value out of this list and leaves it in the arena (Redis: `listUnlinkNode`).
    pub fn unlink_node<T: Linked<L>>(&mut self, nodes: &mut Arena<T>, node: Index) {
        let Links { prev, next } = std::mem::take(nodes[node].links_mut());
        match prev {
            Some(prev) => nodes[prev].links_mut().next = next,
            None => self.head = next,
        }
        match next {
            Some(next) => nodes[next].links_mut().prev = prev,
            None => self.tail = prev,
        }
        self.len -= 1;
    }

    /// The values from head to tail (Redis: `listNext`).
    #[inline]
    pub fn iter<'a, T: Linked<L>>(
        &self,
        nodes: &'a Arena<T>,
    ) -> impl Iterator<Item = &'a T> + use<'a, L, T> {
        let mut next = self.head;
        std::iter::from_fn(move || {
            let node = &nodes[next?];
            next = node.links().next;
            Some(node)
        })
    }

    /// Panics unless the forward links, the backward links and the length agree.
    #[cfg(test)]
    pub fn check_invariants<T: Linked<L>>(&self, nodes: &Arena<T>) {
        let mut previous = None;
        let mut at = self.head;
        for _ in 0..self.len {
            let links = nodes[at.expect("the list is shorter than its length")].links();
            assert_eq!(links.prev, previous, "a backward link is wrong");
            previous = at;
            at = links.next;
        }
        assert_eq!(
            (at, self.tail),
            (None, previous),
            "the list does not end at its tail"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Node(u32, [Links; 2]);
    struct Side<const N: usize>;

    impl<const N: usize> Linked<Side<N>> for Node {
        fn links(&self) -> &Links {
            &self.1[N]
        }

        fn links_mut(&mut self) -> &mut Links {
            &mut self.1[N]
        }
    }

    /// Takes `node` out of the list and its model if it is in, or else appends it to both.
    fn toggle<L>(list: &mut List<L>, model: &mut Vec<u32>, nodes: &mut Arena<Node>, node: Index)
    where
        Node: Linked<L>,
    {
        if let Some(at) = model.iter().position(|&value| value == nodes[node].0) {
            model.remove(at);
            list.unlink_node(nodes, node);
        } else {
            model.push(nodes[node].0);
            list.add_node_tail(nodes, node);
        }
        list.check_invariants(nodes);
        assert_eq!(
            list.iter(nodes).map(|node| node.0).collect::<Vec<_>>(),
            *model
        );
    }

    #[test]
    fn two_lists_through_the_same_nodes_behave_like_two_vectors() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut nodes = Arena::default();
        let indices: Vec<_> = (0..6)
            .map(|n| nodes.insert(Node(n, Default::default())))
            .collect();
        let mut left = List::<Side<0>>::default();
        let mut right = List::<Side<1>>::default();
        let mut left_model = Vec::new();
        let mut right_model = Vec::new();
        for _ in 0..5000 {
            toggle(
                &mut left,
                &mut left_model,
                &mut nodes,
                indices[random.usize(..6)],
            );
            toggle(
                &mut right,
                &mut right_model,
                &mut nodes,
                indices[random.usize(..6)],
            );
        }
    }
}
