//! The lane for repeats of an unknown command that an extension takes, whatever its arguments.

use super::batch::Batch;
use crate::client::ClientId;
use crate::resp::{ANY_WORDS, Repeat};
use crate::server::{Ran, Server};

/// Gives the extension a batch as it came.
pub fn run<'a>(
    server: &mut Server,
    id: ClientId,
    model: &Repeat<'a, ANY_WORDS>,
    input: &'a [u8],
    most_bytes: usize,
) -> Option<Ran> {
    model.next(input)?;
    let mut batch = Batch::new();
    batch.fill(model, input, most_bytes, |_| true);
    let ran = batch.whole()?;
    let requests = &input[..ran.bytes];
    server.ask_extensions(|hooks, server| {
        hooks
            .unknown_batch(server, id, requests, ran.requests)
            .then_some(())
    })?;
    Some(ran)
}
