//! What values take as text and in memory.

use std::{io, iter, ops};

use serde::Serialize;
use serde_json::{Map, Value};

use crate::store::memory::allocation;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub text: usize,
    pub heap: usize,
}

impl Size {
    pub fn of(value: &Value) -> Self {
        Self::shell(value) + Self::contents(value)
    }

    /// The part that takes constant time to measure: quotes, brackets, commas and the value's own
    /// buffers. An edit measures it before and after.
    pub fn shell(value: &Value) -> Self {
        let punctuation = |len: usize| 1 + len.max(1);
        let (text, heap) = match value {
            Value::String(string) => (2, buffer(string.capacity())),
            Value::Array(items) => (
                punctuation(items.len()),
                list_bytes::<Value>(items.len(), items.capacity()),
            ),
            Value::Object(members) => (punctuation(members.len()), object_bytes(members.len())),
            scalar => (text_len(scalar), 0),
        };
        Self { text, heap }
    }

    /// The rest, of which an edit measures only what comes and goes.
    pub fn contents(value: &Value) -> Self {
        match value {
            Value::String(string) => Self::characters(string),
            Value::Array(items) => items.iter().map(Self::of).sum(),
            Value::Object(members) => (members.iter())
                .map(|(name, member)| Self::member(name, member))
                .sum(),
            _ => Self::default(),
        }
    }

    pub fn characters(string: &str) -> Self {
        let text = text_len(&string) - 2;
        Self { text, heap: 0 }
    }

    pub fn member(name: &str, value: &Value) -> Self {
        let (text, heap) = (name_len(name), buffer(name.len()));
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

fn buffer(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { allocation(bytes) }
}

/// The spare room of a long list has not been touched, and so takes no memory yet.
fn list_bytes<T>(len: usize, room: usize) -> usize {
    let is_long = room * size_of::<T>() > 1 << 20;
    buffer(size_of::<T>() * if is_long { len } else { room })
}

/// The members that an object has room for when it has grown to `len`. A map does not tell, so one
/// that shrinks is rebuilt to keep this true.
pub fn room_for(len: usize) -> usize {
    match len {
        0 => 0,
        1..=3 => 3,
        _ => len.div_ceil(7).next_power_of_two() * 7,
    }
}

/// A list of hashes, names and values, and a hash table of positions in that.
fn object_bytes(len: usize) -> usize {
    match room_for(len) {
        0 => 0,
        room => {
            list_bytes::<(u64, String, Value)>(len, room)
                + allocation(room.next_power_of_two() * 9 + 16)
        }
    }
}

pub fn object_of(
    len: usize,
    members: impl IntoIterator<Item = (String, Value)>,
) -> Map<String, Value> {
    let mut object = Map::with_capacity(room_for(len));
    object.extend(members);
    object
}

/// Gives back the spare room that parsing leaves in arrays.
pub fn fit(value: &mut Value) {
    match value {
        Value::Array(items) => {
            // Shrinking in place would keep the whole block, if half of it is in use.
            if items.capacity() > items.len() {
                let mut exact = Vec::with_capacity(items.len());
                exact.append(items);
                *items = exact;
            }
            items.iter_mut().for_each(fit);
        }
        Value::Object(members) => members.values_mut().for_each(fit),
        _ => {}
    }
}
