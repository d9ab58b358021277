//! These functions measure what JSON values take as text and in memory.

use std::{io, iter, ops};

use compact_str::CompactString;
use serde::Serialize;

use super::capacity::buffer_bytes;
use super::value::{JsonMember, JsonValue};

/// The size of a value is the length of its text without white space, and its heap memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JsonSize {
    pub text: usize,
    pub heap: usize,
}

impl JsonSize {
    pub fn of(value: &JsonValue) -> Self {
        Self::shell(value) + Self::contents(value)
    }

    /// Returns the part of the size that takes constant time to measure: quotes, brackets, commas
    /// and the value's own buffers. An edit measures this part before and after.
    pub fn shell(value: &JsonValue) -> Self {
        let punctuation = |len: usize| 1 + len.max(1);
        let (text, heap) = match value {
            JsonValue::String(string) => (2, string_bytes(string)),
            JsonValue::Array(items) => (punctuation(items.len()), items.heap_bytes()),
            JsonValue::Object(members) => (punctuation(members.len()), members.heap_bytes()),
            scalar => (text_len(scalar), 0),
        };
        Self { text, heap }
    }

    /// Returns the size without the shell. An edit measures only the contents that it adds or
    /// removes.
    pub fn contents(value: &JsonValue) -> Self {
        match value {
            JsonValue::String(string) => Self::characters(string),
            JsonValue::Array(items) => items.iter().map(Self::of).sum(),
            JsonValue::Object(members) => members.members().map(Self::member).sum(),
            _ => Self::default(),
        }
    }

    pub fn characters(string: &str) -> Self {
        let text = text_len(&string) - 2;
        Self { text, heap: 0 }
    }

    pub fn member((name, value): &JsonMember) -> Self {
        let text = name_len(name);
        let heap = string_bytes(name);
        Self { text, heap } + Self::of(value)
    }
}

impl ops::Add for JsonSize {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            text: self.text + other.text,
            heap: self.heap + other.heap,
        }
    }
}

impl ops::Sub for JsonSize {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            text: self.text - other.text,
            heap: self.heap - other.heap,
        }
    }
}

impl iter::Sum for JsonSize {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), ops::Add::add)
    }
}

/// Returns the length of a value's text without white space.
pub fn text_len(value: &impl Serialize) -> usize {
    struct Counter(usize);

    impl io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut counter = Counter(0);
    serde_json::to_writer(&mut counter, value).expect("counting cannot fail");
    counter.0
}

/// Returns the length of a member's name in the text, with its quotes and colon.
pub fn name_len(name: &str) -> usize {
    text_len(&name) + 1
}

fn string_bytes(string: &CompactString) -> usize {
    buffer_bytes(usize::from(string.is_heap_allocated()) * string.capacity())
}
