//! A history is the log and the snapshots in a data directory or a backup. This folder opens one
//! for reading, and turns a recovery target into a position in each shard's log.
//!
//! A history consists of log chains, each of which is a base and an unbroken log after it. A base
//! is a snapshot, or the empty state before the first record.

mod align_shards;
mod branch_times;
mod catalog;
mod chain;
mod flushes;
mod key_owners;
mod locate;
mod locate_time;
mod migrations;
mod open;
mod point;
mod rebuild;
mod recover;
mod seek;
mod shard_state;
mod time_scan;

pub use self::catalog::{Catalog, FileRef};
pub use self::chain::LogChain;
pub use self::key_owners::KeyOwners;
pub use self::open::StoredHistory;
pub use self::point::{RecoveryPoint, RecoveryTarget, RestorableRange, Time};
pub use self::recover::{CatalogFault, check_spare_catalog, stored_catalog_ids};
pub use self::seek::{known_position, position_after};
pub use self::shard_state::shard_state_at;
pub use self::time_scan::{Candidates, Successor, clock_passes};
