//! A session is a connection as the shard sees it. This module keeps their state and their limits.

mod buffer_limiter;
mod hold;
mod session;
mod table;
mod transaction;

pub use self::buffer_limiter::BufferLimiter;
pub use self::session::{Session, SessionState, UnconfirmedReply};
pub use self::table::{Pause, Sessions};
pub use self::transaction::{QueuedCommands, WatchCounts, WatchedKey};
