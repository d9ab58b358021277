//! The format defines the bytes and the names of the log's files. `docs/FORMAT.md` describes it.

pub mod file_kind;
pub mod frame;
pub mod lineage;
pub mod manifest;
pub mod metadata;
pub mod position;
pub mod segment;
pub mod shard_files;
