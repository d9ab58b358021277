//! A character class is a part of a pattern that matches one byte: a literal, `.`, a class like
//! `%d`, or a set.

use crate::script::libraries::error::{LibraryError, Result};

/// The text of one character class in a pattern.
#[derive(Clone, Copy)]
pub struct CharClass<'a>(&'a [u8]);

impl<'a> CharClass<'a> {
    /// Returns the class that `pattern` starts with. The pattern must not be empty.
    pub fn read(pattern: &'a [u8]) -> Result<Self> {
        let len = match pattern {
            [b'%'] => return Err(LibraryError::new("malformed pattern (ends with '%')")),
            [b'%', ..] => 2,
            [b'[', b'^', ..] => set_len(pattern, 2)?,
            [b'[', ..] => set_len(pattern, 1)?,
            _ => 1,
        };
        Ok(Self(&pattern[..len]))
    }

    /// Returns the length of the class in the pattern, which is also the number of steps that
    /// `matches` takes.
    pub fn len(self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn matches(self, byte: u8) -> bool {
        match self.0 {
            [b'.'] => true,
            [b'%', name] => is_in_class(byte, *name),
            [b'[', b'^', members @ ..] => !is_in_set(byte, members),
            [b'[', members @ ..] => is_in_set(byte, members),
            literal => literal[0] == byte,
        }
    }
}

/// Returns the length of the set whose members start at `index`. The first member may be a `]`.
fn set_len(pattern: &[u8], mut index: usize) -> Result<usize> {
    while let Some(&member) = pattern.get(index) {
        index += if member == b'%' { 2 } else { 1 };
        if pattern.get(index) == Some(&b']') {
            return Ok(index + 1);
        }
    }
    Err(LibraryError::new("malformed pattern (missing ']')"))
}

/// Returns whether `byte` is among `members`, which end with the closing bracket.
fn is_in_set(byte: u8, mut members: &[u8]) -> bool {
    loop {
        let (is_member, len) = match *members {
            [] | [_] => return false,
            [b'%', name, ..] => (is_in_class(byte, name), 2),
            [first, b'-', last, _, ..] => ((first..=last).contains(&byte), 3),
            [literal, ..] => (literal == byte, 1),
        };
        if is_member {
            return true;
        }
        members = &members[len..];
    }
}

fn is_in_class(byte: u8, name: u8) -> bool {
    let is_member = match name.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return byte == name,
    };
    is_member == name.is_ascii_lowercase()
}
