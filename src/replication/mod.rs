//! The log, shipped to other servers. `docs/REPLICATION.md` has the rules.
//!
//! Everything here is synchronous and may wait for the disk. The server has the sockets, and runs
//! it off the serving threads.

mod following;
mod full_resync;
mod plan;
mod receiver;
mod rewind;
mod role_file;
mod sender;
mod set_aside;
mod shards;
mod shipment;
mod supervisor;
pub mod wire;

pub use self::full_resync::FullResync;
pub use self::plan::{FollowPlan, LocalLog, YieldPolicy};
pub use self::rewind::rewind;
pub use self::role_file::RoleFile;
pub use self::sender::serve_replica;
pub use self::shipment::{LogSender, SnapshotSender};
pub use self::supervisor::{Orders, Supervisor, orders};
