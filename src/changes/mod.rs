//! `CHANGES SUBSCRIBE`: the log, as messages to a consumer.

mod effects;
mod feed;
mod messages;

pub use self::messages::MOVED;
pub use effects::{Command, effects};
pub use feed::Feed;
