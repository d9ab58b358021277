//! A change feed (`CHANGES SUBSCRIBE`) turns a shard's log into messages for a consumer.
//!
//! `commands` accepts a subscription. `feed` reads the log, `messages` and `effects` format what it
//! reads, and `driver` schedules the reads for a connection.

mod commands;
mod deliverable;
mod driver;
mod effects;
mod feed;
mod messages;
mod server_feed;

pub use self::commands::{COMMANDS, ConsumerState, is_consumer_name};
#[cfg(test)]
pub(crate) use self::deliverable::last_deliverable;
pub use self::driver::FeedDriver;
pub use self::effects::{EffectCommand, effects};
pub use self::feed::ChangeFeed;
pub use self::messages::MOVED;
pub use self::server_feed::ServerFeed;
