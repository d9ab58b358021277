//! Each client's connection is one task, on the thread of the shard whose port accepted it.

mod accept;
mod forwarding;
mod merging;
mod serve;
mod state;
mod waits;

pub use self::accept::{PortSource, accept};
