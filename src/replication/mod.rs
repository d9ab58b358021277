//! Replication ships each shard's log to other servers. `docs/REPLICATION.md` has the rules.
//!
//! `primary` serves replicas, and `replica` receives and applies what a primary sends. `wire` has
//! the messages between the two. The `supervisor` changes the server's role, and keeps a replica
//! connected. `member` answers coordinators. `commands` has `REPLICAOF`, `WAIT` and the like.
//!
//! None of those has a socket, a thread or a clock of its own. `drivers` runs them on tokio, and the
//! tests run them in a simulation.

mod commands;
mod damaged_start;
mod drivers;
mod environment;
mod member;
mod primary;
mod replica;
mod role_file;
mod supervisor;
pub mod wire;

pub use self::commands::{COMMANDS, parse_timeout_ms};
pub use self::damaged_start::open_or_set_aside;
pub use self::drivers::{TokioEnvironment, serve_coordinator, serve_replica};
pub use self::member::MemberAgent;
#[cfg(any(test, feature = "testing"))]
pub use self::replica::{FullResync, LocalLog, YieldPolicy, apply_replicated, rewind};
pub use self::role_file::RoleFile;
pub use self::supervisor::Supervisor;
#[cfg(test)]
pub use self::{
    environment::{Environment, Link, Started},
    primary::{LinkStep, LogSender, ReplicaLink, SnapshotSender},
    replica::{Receiver, ReceiverStep, poll_log_end},
};
