//! JSON documents: trees of values that keep their own size up to date.

mod array;
mod edit;
mod object;
mod patch;
mod size;
#[cfg(test)]
mod tests;
mod text;
mod value;

pub use self::array::Array;
pub(super) use self::edit::{Undo, apply, empty, revert};
pub use self::object::Object;
use self::size::Size;
pub use self::size::{name_len, text_len};
pub use self::text::{DEPTH_MAX, ParseError, depth, parse, to_text, tree_bytes};
pub use self::value::JsonValue;
use crate::record::JsonEdit;

pub struct Document {
    root: JsonValue,
    size: Size,
}

impl Document {
    /// One that belongs to no key.
    pub fn new(root: JsonValue) -> Self {
        let size = Size::of(&root);
        Self { root, size }
    }

    pub fn root(&self) -> &JsonValue {
        &self.root
    }

    /// The length of its text without white space, in constant time.
    pub fn text_len(&self) -> usize {
        self.size.text
    }

    /// Its heap memory, in constant time.
    pub(super) fn memory_bytes(&self) -> usize {
        self.size.heap
    }

    /// Gives the edits that rebuild it in a missing key. That is one, since the value limit bounds it.
    pub(super) fn describe(&self, mut emit: impl FnMut(JsonEdit)) {
        let (path, value) = (Vec::new(), &to_text(&self.root));
        emit(JsonEdit::Set { path, value });
    }

    /// Gives its facts for the digest, each as a letter and two parts.
    pub(super) fn facts(&self, mut add: impl FnMut(u8, &[u8], &[u8])) {
        let mut position = 0u64;
        visit(&self.root, &mut |kind, content| {
            let mut first = [kind; 9];
            first[..8].copy_from_slice(&position.to_le_bytes());
            add(b'j', &first, content);
            position += 1;
        });
    }
}

/// Gives names and values in the order of the text. The text itself would not do for a digest: how
/// a double is spelt is up to a library.
fn visit(value: &JsonValue, token: &mut impl FnMut(u8, &[u8])) {
    match value {
        JsonValue::Null => token(b'n', b""),
        JsonValue::Bool(yes) => token(b'b', &[u8::from(*yes)]),
        JsonValue::Number(number) => match (number.as_i128(), number.as_f64()) {
            (Some(integer), _) => token(b'i', &integer.to_le_bytes()),
            (None, double) => token(b'f', &double.expect("it is one or the other").to_le_bytes()),
        },
        JsonValue::String(string) => token(b's', string.as_bytes()),
        JsonValue::Array(items) => {
            token(b'a', &(items.len() as u64).to_le_bytes());
            items.iter().for_each(|item| visit(item, token));
        }
        JsonValue::Object(members) => {
            token(b'o', &(members.len() as u64).to_le_bytes());
            for (name, member) in members.iter() {
                token(b's', name.as_bytes());
                visit(member, token);
            }
        }
    }
}
