//! Replication ships each shard's log to other servers. `docs/REPLICATION.md` has the rules.
//!
//! `primary` serves replicas, and `replica` receives and applies what a primary sends. `wire` has
//! the messages between the two. The `supervisor` changes the server's role, and keeps a replica
//! connected. `commands` has `REPLICAOF`, `WAIT` and what coordinators send.

mod commands;
mod primary;
mod replica;
mod role_file;
mod supervisor;
pub mod wire;

pub use self::commands::{COMMANDS, parse_timeout_ms};
pub use self::primary::serve_replica;
#[cfg(any(test, feature = "testing"))]
pub use self::replica::{FullResync, LocalLog, YieldPolicy, apply_replicated, rewind};
pub use self::role_file::RoleFile;
pub use self::supervisor::{RoleChangeSender, Supervisor, role_change_channel};
#[cfg(test)]
pub use self::{primary::LogSender, primary::SnapshotSender, replica::poll_log_end};
