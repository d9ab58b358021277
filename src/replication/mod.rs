//! The log, shipped to other servers. `docs/REPLICATION.md` has the rules.
//!
//! Everything here is synchronous and may wait for the disk. The server has the sockets, and runs
//! it off the serving threads.

mod full_copy;
mod plan;
mod rewind;
mod role_file;
mod set_aside;
mod shipment;
pub mod wire;

pub use self::full_copy::FullCopy;
pub use self::plan::{Local, Plan, Tolerance};
pub use self::rewind::rewind;
pub use self::role_file::RoleFile;
pub use self::shipment::{Shipment, SnapshotShipment};
