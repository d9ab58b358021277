//! These types hold what a shard's log says about hash slots: which shard owns them, and which
//! migrations are under way.

mod cluster_migrations;
mod ownership;
mod scan;
mod state;

pub use cluster_migrations::ClusterMigrations;
pub use ownership::SlotOwnership;
pub use scan::SlotScan;
pub(super) use state::SlotState;
