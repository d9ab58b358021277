//! The store is a shard's data in memory. It does no I/O.
//!
//! Outside this module, stored data can be changed only through [`apply()`], whose work
//! [`apply_deferred`] continues and [`roll_back`] undoes. Any other function that borrows a
//! keyspace mutably updates only caches, counts and usage stamps.
//!
//! A [`Keyspace`] holds numbered [`Database`]s, a database holds hash tables, and a table holds one
//! [`Entry`] for each key. Each data type has a folder, in which `edit.rs` applies and undoes the
//! type's ops.

mod apply;
mod batches;
pub mod bloom;
pub mod coordination;
mod database;
mod definitions;
mod digest;
mod entry;
mod error;
mod eviction;
mod expiry;
mod footprint;
mod garbage;
pub mod hash;
pub mod json;
mod keyspace;
mod large;
mod limits;
pub mod list;
mod memory;
mod packed;
pub mod set;
mod slots;
pub mod stream;
mod string;
mod table;
mod undo;
mod usage;
mod value;
pub mod zset;

pub use apply::{apply, apply_deferred, finish_deferred};
pub use batches::in_batches;
pub use database::{Database, KeyCounts, table_of_partition};
pub use definitions::{DefinitionBody, Definitions};
pub use digest::Digest;
pub use eviction::EvictionSampler;
pub use expiry::{DueKey, ExpirySweep};
pub use footprint::Footprint;
pub use garbage::Garbage;
pub use keyspace::Keyspace;
pub use large::Entry;
pub use slots::{SlotOwnership, SlotScan};
pub use table::PREFETCH_MAX;
pub use undo::{UndoLog, roll_back};
pub use value::Value;
