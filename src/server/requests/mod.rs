//! A connection's requests are parsed in batches, and run on its own shard or are forwarded to the
//! shards that own their keys.

mod buffer;
mod fan_out;
mod forwarded;
mod resolve;

pub use self::buffer::{RequestBuffer, StopReason};
pub use self::fan_out::FanOut;
pub use self::forwarded::{DISCONNECT_POLL_MS, ForwardedBatch};
pub use self::resolve::REPLY_BYTES_PER_ITERATION;
