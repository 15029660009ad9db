//! Errors. None is recovered from: each becomes one line for the user.

use std::fmt::Display;
use std::time::Duration;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Says what was being done when an error happened.
pub trait Context<T> {
    fn context(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for std::result::Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|cause| format!("{doing}: {cause}").into())
    }
}

pub fn stalled(timeout: Duration) -> String {
    format!("the server stalled: no answer for {timeout:?} (see --timeout)")
}
