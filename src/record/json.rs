//! These are the changes that a JSON document can undergo. As in `op.rs`, the order of variants and
//! fields is the disk format.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::codec;

/// `JsonStep` is one step of the path from a document's root to a value in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum JsonStep<'a> {
    Member(&'a str),
    /// An index into an array, counted from the front.
    Index(u64),
}

/// `JsonEdit` is a change to a JSON document.
///
/// Values are JSON text. A double is written with the fewest digits that read back as the same
/// bits, and always with a fraction or an exponent, which tells it from an integer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JsonEdit<'a> {
    /// Replaces a value where it stands, or adds a member at the end of its object. With an empty
    /// path it creates the key.
    Set {
        #[serde(borrow)]
        path: Vec<JsonStep<'a>>,
        #[serde(serialize_with = "codec::bytes")]
        value: &'a [u8],
    },
    /// Removes members of an object, or items of an array by ascending index, all at once.
    Remove {
        #[serde(borrow)]
        path: Vec<JsonStep<'a>>,
        #[serde(borrow)]
        children: Vec<JsonStep<'a>>,
    },
    /// Puts the items of the array `items` into an array, from `index` on.
    Insert {
        #[serde(borrow)]
        path: Vec<JsonStep<'a>>,
        index: u64,
        #[serde(serialize_with = "codec::bytes")]
        items: &'a [u8],
    },
    /// Removes the items of an array from `start` up to, but not including, `end`.
    Cut {
        #[serde(borrow)]
        path: Vec<JsonStep<'a>>,
        start: u64,
        end: u64,
    },
    /// Adds the string `suffix` to the end of a string.
    Append {
        #[serde(borrow)]
        path: Vec<JsonStep<'a>>,
        #[serde(serialize_with = "codec::bytes")]
        suffix: &'a [u8],
    },
}

impl<'a> JsonEdit<'a> {
    pub fn path(&self) -> &[JsonStep<'a>] {
        match self {
            Self::Set { path, .. }
            | Self::Remove { path, .. }
            | Self::Insert { path, .. }
            | Self::Cut { path, .. }
            | Self::Append { path, .. } => path,
        }
    }

    /// Returns the text of the whole document, if this edit replaces it.
    pub fn whole_document(&self) -> Option<&[u8]> {
        match self {
            Self::Set { path, value } if path.is_empty() => Some(value),
            _ => None,
        }
    }
}

/// Formats the step as a JSONPath selector.
impl fmt::Display for JsonStep<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Member(name) => serde_json::Value::from(name).fmt(f),
            Self::Index(index) => index.fmt(f),
        }
    }
}

/// Returns the JSONPath that matches the value that `steps` lead to, and nothing else.
pub fn json_path(steps: &[JsonStep]) -> String {
    steps
        .iter()
        .fold("$".into(), |path, step| path + &format!("[{step}]"))
}
