//! The log's writers frame records, write and sync them, and provide new segments. Start reading at
//! `Log` in `live.rs`.

mod allocator;
pub mod copy;
pub mod live;
mod recent;
pub mod restart;
pub mod resume;
mod segment;
pub mod segment_job;
pub mod settings;
pub mod sync;
mod writer;
