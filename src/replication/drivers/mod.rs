//! The drivers run replication's state machines on tokio, with real sockets, threads and timers.
//!
//! The simulation in `tests/in_process/group_simulation` has drivers of its own, which must wake the
//! same tasks at the same points as these.

mod coordinator_link;
mod environment;
mod receiver;
mod serve_replica;

pub use self::coordinator_link::serve_coordinator;
pub use self::environment::TokioEnvironment;
pub use self::serve_replica::serve_replica;
