//! A stream holds entries in the order of their ids, counters that outlive the entries, and
//! consumer groups.

mod chunk;
mod edit;
mod group;
mod group_edit;
mod state;
#[cfg(test)]
mod tests;

pub use chunk::StreamItem;
pub(super) use edit::{StreamUndo, apply, empty, revert};
pub use group::ConsumerGroup;
pub use state::Stream;
