//! These functions parse and write JSON text.

use std::{fmt, vec};

use compact_str::CompactString;
use serde::Serialize;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Deserializer, Number};

use super::value::{JsonValue, Object};

/// How many arrays and objects may enclose one another. It also bounds every recursion over values.
pub const DEPTH_MAX: usize = 128;

/// A parse error says why a text is not an acceptable JSON document.
#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("a JSON document can be nested at most {DEPTH_MAX} levels deep")]
    TooDeep,
    #[error("{0}")]
    Invalid(String),
}

pub fn to_text(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("a Vec takes every write")
}

/// A value is displayed as its text without white space.
impl fmt::Display for JsonValue {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&String::from_utf8_lossy(&to_text(self)))
    }
}

/// Returns how deeply arrays and objects are nested in `value`. A scalar has the depth 0.
pub fn depth(value: &JsonValue) -> usize {
    match value {
        JsonValue::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        JsonValue::Object(members) => {
            1 + members
                .iter()
                .map(|(_, member)| depth(member))
                .max()
                .unwrap_or(0)
        }
        _ => 0,
    }
}

pub fn parse(text: &[u8]) -> Result<JsonValue, ParseError> {
    let mut builder = Builder {
        lengths: lengths(text).into_iter(),
        depth: 0,
    };
    let mut reader = Deserializer::from_slice(text);
    reader.disable_recursion_limit();
    let value = builder.deserialize(&mut reader);
    value
        .and_then(|value| reader.end().map(|()| value))
        .map_err(|error| {
            if builder.depth > DEPTH_MAX {
                ParseError::TooDeep
            } else {
                ParseError::Invalid(error.to_string())
            }
        })
}

/// Estimates the memory that the values of a text take once it is parsed, without its long strings.
pub fn tree_bytes(text: &[u8]) -> usize {
    let values: usize = lengths(text).into_iter().map(|len| len as usize).sum();
    // A member's name takes as much as a value. Colons within strings must not count for more.
    let names = memchr::memchr_iter(b':', text).count().min(values);
    (values + names) * size_of::<JsonValue>()
}

/// Returns the number of children of each array and object, in the order in which they open.
/// Without these numbers, buffers would grow by doubling, and take several times the memory of the
/// finished value.
///
/// The text is not checked. If it is malformed, the numbers are only bounded by its length.
fn lengths(text: &[u8]) -> Vec<u32> {
    let mut lengths = Vec::<u32>::new();
    let mut open = Vec::<usize>::new();
    let mut rest = text;
    let mut expects_child = false;
    while let [byte, tail @ ..] = rest
        && open.len() <= DEPTH_MAX
    {
        rest = tail;
        match byte {
            b' ' | b'\t' | b'\n' | b'\r' => continue,
            b',' => expects_child = true,
            b']' | b'}' => {
                open.pop();
                expects_child = false;
            }
            _ => {
                if let Some(parent) = open.last().filter(|_| expects_child) {
                    lengths[*parent] += 1;
                }
                expects_child = matches!(byte, b'[' | b'{');
                if expects_child {
                    open.push(lengths.len());
                    lengths.push(0);
                } else if *byte == b'"' {
                    rest = after_string(rest);
                }
            }
        }
    }
    lengths
}

/// Returns what follows the closing quote of the string that `rest` starts within.
fn after_string(mut rest: &[u8]) -> &[u8] {
    while let Some(found) = memchr::memchr2(b'"', b'\\', rest) {
        if rest[found] == b'"' {
            return &rest[found + 1..];
        }
        rest = rest.get(found + 2..).unwrap_or_default();
    }
    &[]
}

/// The builder makes values of what `serde_json` reads.
struct Builder {
    lengths: vec::IntoIter<u32>,
    /// The number of arrays and objects that are open. After an error, it is the depth at which the
    /// error occurred.
    depth: usize,
}

impl Builder {
    /// Enters an array or object, and returns the number of children to expect.
    fn open<E: de::Error>(&mut self) -> Result<usize, E> {
        self.depth += 1;
        if self.depth > DEPTH_MAX {
            return Err(E::custom(ParseError::TooDeep));
        }
        Ok(self.lengths.next().unwrap_or(0) as usize)
    }
}

impl<'de> DeserializeSeed<'de> for &mut Builder {
    type Value = JsonValue;

    fn deserialize<D: de::Deserializer<'de>>(self, from: D) -> Result<JsonValue, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Builder {
    type Value = JsonValue;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("any valid JSON value")
    }

    fn visit_unit<E>(self) -> Result<JsonValue, E> {
        Ok(JsonValue::Null)
    }

    fn visit_bool<E>(self, yes: bool) -> Result<JsonValue, E> {
        Ok(JsonValue::Bool(yes))
    }

    fn visit_i64<E>(self, integer: i64) -> Result<JsonValue, E> {
        Ok(JsonValue::Number(integer.into()))
    }

    fn visit_u64<E>(self, integer: u64) -> Result<JsonValue, E> {
        Ok(JsonValue::Number(integer.into()))
    }

    fn visit_f64<E>(self, double: f64) -> Result<JsonValue, E> {
        Ok(Number::from_f64(double).map_or(JsonValue::Null, JsonValue::Number))
    }

    fn visit_str<E>(self, string: &str) -> Result<JsonValue, E> {
        Ok(JsonValue::String(string.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut from: A) -> Result<JsonValue, A::Error> {
        let mut items = Vec::with_capacity(self.open()?);
        while let Some(item) = from.next_element_seed(&mut *self)? {
            items.push(item);
        }
        self.depth -= 1;
        Ok(JsonValue::Array(items.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut from: A) -> Result<JsonValue, A::Error> {
        let members =
            Object::collect(self.open()?, || match from.next_key::<CompactString>()? {
                Some(name) => Ok(Some((name, from.next_value_seed(&mut *self)?))),
                None => Ok(None),
            })?;
        self.depth -= 1;
        Ok(JsonValue::Object(members))
    }
}
