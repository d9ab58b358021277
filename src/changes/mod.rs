//! `CHANGES SUBSCRIBE`: the log, as messages to a consumer.

mod effects;
mod feed;
mod messages;

pub use effects::{Command, effects};
pub use feed::Feed;
