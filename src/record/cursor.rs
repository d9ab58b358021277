//! A cursor is a position in a shard's log, in the form that users read and write.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

/// `Cursor` is the name of a record, or of the point just after it: `generation:shard:sequence`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    /// The generation, or `None` for the current one.
    pub generation: Option<u64>,
    pub shard: usize,
    pub sequence: u64,
}

impl Cursor {
    /// Returns whether this is `0:shard:0`, the beginning of any history.
    pub fn is_beginning(&self) -> bool {
        self.generation == Some(0) && self.sequence == 0
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |part: &str| part.parse().ok().filter(|_| !part.starts_with('+'));
        let numbers: Option<Vec<u64>> = text.splitn(4, ':').map(number).collect();
        let (generation, shard, sequence) = match numbers.as_deref() {
            Some(&[generation, shard, sequence]) => (Some(generation), shard, sequence),
            Some(&[shard, sequence]) => (None, shard, sequence),
            _ => return Err("expected a cursor: generation:shard:sequence, or shard:sequence"),
        };
        Ok(Self {
            generation,
            shard: usize::try_from(shard).unwrap_or(usize::MAX),
            sequence,
        })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if let Some(generation) = self.generation {
            write!(out, "{generation}:")?;
        }
        write!(out, "{}:{}", self.shard, self.sequence)
    }
}

impl Serialize for Cursor {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_is_two_or_three_plain_numbers() {
        for text in ["1772375400000:0:81234", "3:18446744073709551615", "0:0:0"] {
            assert_eq!(text.parse::<Cursor>().unwrap().to_string(), text);
        }
        for text in ["", "7", "1:2:3:4", "1:+2", "1:-2", "1::2", "a:b", " 1:2"] {
            assert!(text.parse::<Cursor>().is_err(), "{text}");
        }
    }
}
