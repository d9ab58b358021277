//! `CHANGES SUBSCRIBE`: the log, as messages to a consumer.

mod driver;
mod effects;
mod feed;
mod messages;

pub use self::driver::FeedDriver;
pub use self::feed::ChangeFeed;
pub use self::messages::MOVED;
pub use effects::{EffectCommand, effects};
