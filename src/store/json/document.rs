//! A `Document` is the JSON value of one key, together with its size.

use super::size::JsonSize;
use super::text::to_text;
use super::value::JsonValue;
use crate::record::JsonEdit;

/// A document knows the length of its text and its heap memory without walking its values.
pub struct Document {
    pub(super) root: JsonValue,
    pub(super) size: JsonSize,
}

impl Document {
    /// Creates a document that belongs to no key.
    pub fn new(root: JsonValue) -> Self {
        let size = JsonSize::of(&root);
        Self { root, size }
    }

    pub fn root(&self) -> &JsonValue {
        &self.root
    }

    /// Returns the length of the document's text without white space, in constant time.
    pub fn text_len(&self) -> usize {
        self.size.text
    }

    /// Returns the document's heap memory, in constant time.
    pub(in crate::store) fn memory_bytes(&self) -> usize {
        self.size.heap
    }

    /// Emits the edit that rebuilds the document in a missing key. One edit is enough, since the
    /// limit on values bounds the text.
    pub(in crate::store) fn describe(&self, mut emit: impl FnMut(JsonEdit)) {
        emit(JsonEdit::Set {
            path: Vec::new(),
            value: &to_text(&self.root),
        });
    }

    /// Passes the document's facts for the digest to `add`, each as a letter and two parts.
    pub(in crate::store) fn facts(&self, mut add: impl FnMut(u8, &[u8], &[u8])) {
        let mut position = 0u64;
        visit(&self.root, &mut |kind, content| {
            let mut first = [kind; 9];
            first[..8].copy_from_slice(&position.to_le_bytes());
            add(b'j', &first, content);
            position += 1;
        });
    }
}

/// Passes names and values to `token` in the order of the text. The text itself would not do for a
/// digest, since the spelling of a double is up to a library.
fn visit(value: &JsonValue, token: &mut impl FnMut(u8, &[u8])) {
    match value {
        JsonValue::Null => token(b'n', b""),
        JsonValue::Bool(yes) => token(b'b', &[u8::from(*yes)]),
        JsonValue::Number(number) => match (number.as_i128(), number.as_f64()) {
            (Some(integer), _) => token(b'i', &integer.to_le_bytes()),
            (None, double) => token(
                b'f',
                &double
                    .expect("a number is an integer or a double")
                    .to_le_bytes(),
            ),
        },
        JsonValue::String(string) => token(b's', string.as_bytes()),
        JsonValue::Array(items) => {
            token(b'a', &(items.len() as u64).to_le_bytes());
            for item in items.iter() {
                visit(item, token);
            }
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
