//! The sockets and tasks of replication.

mod following;
mod receiver;
mod sender;
mod shards;
mod supervisor;

pub use self::sender::serve_replica;
pub use self::supervisor::{Orders, Supervisor, orders};
