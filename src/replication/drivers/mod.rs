//! The drivers run replication's state machines on tokio, with real sockets, threads and timers.

mod coordinator_link;
mod environment;
mod receiver;
mod replica_link;

pub use self::coordinator_link::serve_coordinator;
pub use self::environment::TokioEnvironment;
pub use self::replica_link::serve_replica;
