//! A `Db` is a shard's keyspace together with its log.
//!
//! Nothing outside this folder can change either. Every write goes through [`Db::commit`] in
//! `commit.rs`, which reserves room, applies the ops, appends the record and tells the observers.
//! `shard_log.rs` decides when a record is durable enough for a reply to show it.

mod checkpoints;
mod commit;
mod error;
mod fencing;
mod history;
mod jobs;
mod last_writes;
mod removals;
mod rescue;
mod shard_log;
mod state;
mod storage;
mod token_floor;
mod transaction;

pub use self::error::WriteError;
pub use self::fencing::IssuedTokens;
pub use self::history::{ConsumerLag, History};
pub use self::jobs::{Job, JobResult};
pub use self::shard_log::{LogStatus, ShardLog};
pub use self::state::Db;
pub use self::storage::Storage;
pub use self::transaction::Savepoint;
