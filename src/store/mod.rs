//! The data in memory. It does no I/O, and outside this module only [`apply`] can change it.

mod apply;
pub mod bloom;
mod database;
mod digest;
mod entry;
mod eviction;
mod expiry;
pub mod guard;
pub mod hash;
pub mod json;
mod keyspace;
pub mod list;
mod memory;
mod packed;
pub mod set;
pub mod stream;
mod string;
mod table;
mod undo;
mod usage;
mod value;
pub mod zset;

pub use apply::apply;
pub use database::{Database, part_of_partition};
pub use digest::Digest;
pub use entry::Entry;
pub use eviction::Victims;
pub use expiry::{DueKey, Sweep};
pub use keyspace::{Garbage, Keyspace};
use string::STRING_BYTES_MAX;
pub use table::PREFETCH_MAX;
pub use undo::{UndoLog, unwind};
pub use value::{Value, in_batches};
