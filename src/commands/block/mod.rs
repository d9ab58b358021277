//! Blocking commands, such as `BLPOP` and `XREAD`, wait for a key to change. A handler only
//! describes the wait, and the shard parks the client.

mod blocked_on;
mod timeout;

pub use self::blocked_on::{Awaited, BlockedOn, KeyState};
pub use self::timeout::Timeout;
