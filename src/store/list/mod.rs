//! A short list is one run of items, packed in its entry. A longer list is a deque of chunks.

mod chunk;
mod edit;
mod large;
mod remover;
mod run;
#[cfg(test)]
mod tests;
mod view;

pub(super) use edit::{ListUndo, apply, revert};
pub(super) use large::LargeList;
pub use view::List;
