//! A set is packed while its members are few and short. A larger set is a table of entries that
//! have no payload.

mod edit;
#[cfg(test)]
mod tests;
mod view;

pub(super) use edit::{SetUndo, apply, revert};
pub use view::Set;
