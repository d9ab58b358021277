//! What values take as text and in memory.

use std::{io, iter, ops};

use compact_str::CompactString;
use serde::Serialize;

use super::JsonValue;
use super::object::Member;
use crate::store::memory::allocation;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub text: usize,
    pub heap: usize,
}

impl Size {
    pub fn of(value: &JsonValue) -> Self {
        Self::shell(value) + Self::contents(value)
    }

    /// The part that takes constant time to measure: quotes, brackets, commas and the value's own
    /// buffers. An edit measures it before and after.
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

    /// The rest, of which an edit measures only what comes and goes.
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

    pub fn member((name, value): &Member) -> Self {
        let (text, heap) = (name_len(name), string_bytes(name));
        Self { text, heap } + Self::of(value)
    }
}

impl ops::Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let (text, heap) = (self.text + other.text, self.heap + other.heap);
        Self { text, heap }
    }
}

impl ops::Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        let (text, heap) = (self.text - other.text, self.heap - other.heap);
        Self { text, heap }
    }
}

impl iter::Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), ops::Add::add)
    }
}

/// The length of a value's text without white space.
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

/// The length of a member's name in the text, with its quotes and colon.
pub fn name_len(name: &str) -> usize {
    text_len(&name) + 1
}

pub fn buffer(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { allocation(bytes) }
}

fn string_bytes(string: &CompactString) -> usize {
    buffer(usize::from(string.is_heap_allocated()) * string.capacity())
}

/// The capacity for a buffer that must hold `len` elements. It grows by a quarter, since all of its
/// spare room is charged.
pub fn grown(len: usize, capacity: usize) -> usize {
    if len <= capacity {
        capacity
    } else {
        len.max(capacity + capacity / 4)
    }
}

/// The capacity for a buffer that has lost elements. It stays or falls below half, because the
/// allocator keeps a block of which half is still in use.
pub fn shrunk(len: usize, capacity: usize) -> usize {
    if len < capacity / 3 {
        len + len / 4
    } else {
        capacity
    }
}

/// Moves the elements to a block of their exact size, unless they are in one.
pub fn exact<T>(mut elements: Vec<T>) -> Box<[T]> {
    if elements.capacity() == elements.len() {
        return elements.into();
    }
    let mut moved = Vec::with_capacity(elements.len());
    moved.append(&mut elements);
    moved.into()
}
