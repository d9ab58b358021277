//! A sorted set is packed in order while its members are few and short. A larger one is a table and
//! a counted tree.
//!
//! A stored score is never NaN, and never -0, which is stored as 0.

mod edit;
mod large;
mod order;
mod small;
#[cfg(test)]
mod tests;
mod tree;
mod view;

pub(super) use edit::{ZsetUndo, apply, revert};
pub(super) use large::LargeZset;
pub use order::{Direction, Scored, compare};
pub use view::Zset;
