//! What `BY` and `GET` find for an element.

use memchr::{memchr, memmem};

use crate::commands::{Result, Txn};
use crate::store::Value;

#[derive(Clone, Copy, Default)]
pub enum Pattern<'a> {
    /// `#`
    #[default]
    Element,
    /// Any other without a `*`.
    Nothing,
    /// `prefix*suffix` for a string, or `prefix*suffix->field` for a field of a hash.
    Key {
        prefix: &'a [u8],
        suffix: &'a [u8],
        field: Option<&'a [u8]>,
    },
}

impl<'a> Pattern<'a> {
    pub fn parse(tx: &mut Txn, sorted_key: &[u8], text: &'a [u8]) -> Result<Self> {
        let Some(star) = memchr(b'*', text) else {
            return Ok(match text {
                b"#" => Self::Element,
                _ => Self::Nothing,
            });
        };
        tx.allow_unnamed_keys(sorted_key, text)?;
        let (prefix, rest) = (&text[..star], &text[star + 1..]);
        // An arrow with no field behind it is part of the key.
        let arrow = memmem::find(rest, b"->").filter(|at| at + 2 < rest.len());
        Ok(Self::Key {
            prefix,
            suffix: &rest[..arrow.unwrap_or(rest.len())],
            field: arrow.map(|at| &rest[at + 2..]),
        })
    }

    /// A key of another type counts as missing. `key` is scratch space.
    pub fn lookup<'k>(
        self,
        tx: &mut Txn<'k>,
        element: &'k [u8],
        key: &mut Vec<u8>,
    ) -> Option<&'k [u8]> {
        match self {
            Self::Element => Some(element),
            Self::Nothing => None,
            Self::Key {
                prefix,
                suffix,
                field,
            } => {
                key.clear();
                for part in [prefix, element, suffix] {
                    key.extend_from_slice(part);
                }
                match (tx.value(key)?, field) {
                    (Value::String(value), None) => Some(value),
                    (Value::Hash(hash), Some(field)) => Some(hash.get(field)?.value),
                    _ => None,
                }
            }
        }
    }
}
