//! A JSON document is a tree of values, which keeps its own size up to date.

mod array;
mod capacity;
mod document;
mod edit;
mod object;
mod patch;
mod size;
#[cfg(test)]
mod tests;
mod text;
mod value;

pub use document::Document;
pub(super) use edit::{JsonUndo, apply, empty, revert};
pub use size::{name_len, text_len};
pub use text::{DEPTH_MAX, ParseError, depth, parse, to_text, tree_bytes};
pub use value::{Array, JsonValue, Object};
