//! What an extension keeps for each client.

use crate::client::ClientId;

/// A value for each slot of the client table. Its owner resets the value when a connection goes,
/// and asks only for connected clients, or else the slot may be another's.
#[derive(Default)]
pub struct BySlot<T>(Vec<T>);

impl<T: Default> BySlot<T> {
    /// `None` stands for a value that was never touched.
    #[inline]
    pub fn get(&self, id: ClientId) -> Option<&T> {
        self.0.get(id.slot as usize)
    }

    #[inline]
    pub fn get_mut(&mut self, id: ClientId) -> &mut T {
        let slot = id.slot as usize;
        if slot >= self.0.len() {
            self.0.resize_with(slot + 1, T::default);
        }
        &mut self.0[slot]
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter()
    }
}
