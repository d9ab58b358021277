//! The record module defines the stored types, which are separate from the types in memory.
//! `docs/FORMAT.md` gives their bytes.

mod bloom;
mod change_type;
pub mod codec;
mod coordination;
mod cursor;
mod definition;
mod group;
mod json;
mod kind;
mod limits;
mod log_record;
mod migration;
mod op;
mod ops;
mod partition;
mod server_flush;
mod stream_entry;

pub use bloom::*;
pub use change_type::ChangeType;
pub use codec::DecodeError;
pub use coordination::*;
pub use cursor::Cursor;
pub use definition::*;
pub use group::*;
pub use json::*;
pub use kind::RecordKind;
pub use limits::*;
pub use log_record::*;
pub use migration::*;
pub use op::*;
pub use ops::{OpBuffer, RawOp, ops};
pub use partition::*;
pub use server_flush::*;
pub use stream_entry::*;
