//! A hash is packed, with names and values in turn, while its fields are few, short and without
//! deadlines. Any other hash is a table of entries.

mod deadlines;
mod edit;
mod field;
mod large;
#[cfg(test)]
mod tests;
mod view;

pub(super) use edit::{HashUndo, apply, revert};
pub use field::HashField;
pub(super) use large::LargeHash;
pub use view::Hash;
