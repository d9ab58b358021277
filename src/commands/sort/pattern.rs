//! The patterns of `BY` and `GET` turn an element into the name of a key or a hash field to look
//! up.

use memchr::{memchr, memmem};

use crate::commands::{CommandError, Result, Txn};
use crate::store::Value;

/// What one use of a pattern counts for, besides the name that it builds.
const LOOKUP_BYTES: usize = 64;
/// What the lookups of a list of patterns may add up to, besides the share of each element.
const LOOKUP_BYTES_MAX: usize = 1 << 30;
/// An element's share is this many times a lookup of its own name.
const LOOKUPS_PER_ELEMENT: usize = 16;

/// Refuses patterns so many or so long that applying each to every element would hold the shard far
/// longer than sorting does. Lookups that find nothing add little to the reply, so its limit does
/// not bound them.
pub fn check_lookups(patterns: &[SortPattern], elements: &[&[u8]]) -> Result {
    let element_bytes: usize = elements.iter().map(|element| element.len()).sum();
    let plain_bytes = elements.len() * LOOKUP_BYTES;
    let cost = |pattern: &SortPattern| match pattern {
        SortPattern::Element | SortPattern::Nothing => plain_bytes,
        SortPattern::Key {
            prefix,
            suffix,
            field,
        } => {
            let fixed_bytes = prefix.len() + suffix.len() + field.map_or(0, <[u8]>::len);
            plain_bytes + element_bytes + elements.len() * fixed_bytes
        }
    };
    let total = patterns.iter().map(cost).fold(0, usize::saturating_add);
    if total > LOOKUP_BYTES_MAX + LOOKUPS_PER_ELEMENT * (plain_bytes + element_bytes) {
        return Err(CommandError::fixed(
            "ERR the patterns of SORT are too many or too long for this number of elements",
        ));
    }
    Ok(())
}

/// A parsed `BY` or `GET` pattern.
#[derive(Clone, Copy, Default)]
pub enum SortPattern<'a> {
    /// The pattern `#` stands for the element itself.
    #[default]
    Element,
    /// Any other pattern without a `*` finds nothing.
    Nothing,
    /// The pattern `prefix*suffix` names a string, and `prefix*suffix->field` names a field of a
    /// hash.
    Key {
        prefix: &'a [u8],
        suffix: &'a [u8],
        field: Option<&'a [u8]>,
    },
}

impl<'a> SortPattern<'a> {
    pub fn parse(tx: &mut Txn, sorted_key: &[u8], text: &'a [u8]) -> Result<Self> {
        let Some(star) = memchr(b'*', text) else {
            return Ok(match text {
                b"#" => Self::Element,
                _ => Self::Nothing,
            });
        };
        tx.allow_unnamed_keys(sorted_key, text)?;
        let prefix = &text[..star];
        let rest = &text[star + 1..];
        // An arrow with no field behind it is part of the key.
        let arrow = memmem::find(rest, b"->").filter(|at| at + 2 < rest.len());
        Ok(Self::Key {
            prefix,
            suffix: &rest[..arrow.unwrap_or(rest.len())],
            field: arrow.map(|at| &rest[at + 2..]),
        })
    }

    /// Returns what the pattern finds for `element`. A key of another type counts as missing. `key`
    /// is scratch space.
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
