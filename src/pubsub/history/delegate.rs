//! Leaving history to an extension, whose messages are kept somewhere else.
//!
//! Clients still subscribe to views here, but no log is kept, and a publish passes the views by.
//! The extension is told who joins and leaves them, and sends them what they are owed.

use std::collections::VecDeque;

use super::cursor::Reader;
use crate::name::Name;
use crate::pubsub::views::Form;

#[derive(Default)]
pub struct Delegate {
    /// What it has yet to take note of, oldest first.
    pub changes: VecDeque<ViewChange>,
    /// Its part of [`Usage`](super::Usage), as it last said.
    pub memory: usize,
    pub catching_up: usize,
}

pub enum ViewChange {
    /// A reader of `__last__` or `__since__`. It is [catching up] until the extension says otherwise.
    ///
    /// [catching up]: crate::client::Clients::begin_catch_up
    Joined {
        reader: Reader,
        form: Form,
        argument: Name,
        channel: Name,
    },
    /// A reader, or a member of a group.
    Left { reader: Reader, channel: Name },
}
