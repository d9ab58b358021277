//! These are the input and the result of running one request.

use crate::commands::{Args, Command, Result};

/// A request that has been looked up in the command table.
pub type Resolved<'a> = Result<(&'static Command, Args<'a>)>;

/// What has become of a request. Only with `Done` has anything been replied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// The request waits for the disk or the like. It must be passed again after the next progress.
    Stalled,
    /// The request must be passed again too, but it may wait for ever. So there is no point in
    /// that once the client has gone or the server is stopping.
    Blocked,
    /// The request must be forwarded to the owner of this slot.
    Elsewhere(u16),
    /// The request must be forwarded to shard 0.
    OnShardZero,
    /// The request must be forwarded to every shard.
    Everywhere,
}
