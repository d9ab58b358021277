//! Reading and writing JSON text.

use serde::de::DeserializeOwned;
use serde_json::{Deserializer, Map, Value};

/// How many arrays and objects may enclose one another. It also bounds every recursion over values.
pub const DEPTH_MAX: usize = 128;

#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("a JSON document can be nested at most {DEPTH_MAX} levels deep")]
    TooDeep,
    #[error("{0}")]
    Invalid(String),
}

impl From<serde_json::Error> for ParseError {
    fn from(error: serde_json::Error) -> Self {
        match error.to_string() {
            text if text.starts_with("recursion limit") => Self::TooDeep,
            text => Self::Invalid(text),
        }
    }
}

pub fn to_text(value: &Value) -> Vec<u8> {
    serde_json::to_vec(value).expect("a Vec takes every write")
}

/// 0 for anything but an array or an object.
pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

pub fn parse(text: &[u8]) -> Result<Value, ParseError> {
    match serde_json::from_slice(text).map_err(ParseError::from) {
        Err(ParseError::TooDeep) => OuterLevel(text).parse(),
        result => result,
    }
}

/// `serde_json` stops one level short of [`DEPTH_MAX`], so this reads the outermost for it.
struct OuterLevel<'a>(&'a [u8]);

impl OuterLevel<'_> {
    fn parse(mut self) -> Result<Value, ParseError> {
        let value = if self.take(b'[') {
            let mut items = vec![self.value()?];
            while self.take(b',') {
                items.push(self.value()?);
            }
            self.expect(b']')?;
            Value::Array(items)
        } else {
            self.expect(b'{')?;
            let mut members = Map::new();
            while members.is_empty() || self.take(b',') {
                let name = self.value()?;
                self.expect(b':')?;
                members.insert(name, self.value()?);
            }
            self.expect(b'}')?;
            Value::Object(members)
        };
        self.skip_space();
        let trailing = || ParseError::Invalid("trailing characters".into());
        self.0.is_empty().then_some(value).ok_or_else(trailing)
    }

    fn value<T: DeserializeOwned>(&mut self) -> Result<T, ParseError> {
        let mut values = Deserializer::from_slice(self.0).into_iter();
        let ended = || ParseError::Invalid("EOF while parsing a value".into());
        let value = values.next().ok_or_else(ended)??;
        self.0 = &self.0[values.byte_offset()..];
        Ok(value)
    }

    fn skip_space(&mut self) {
        while let [b' ' | b'\t' | b'\n' | b'\r', rest @ ..] = self.0 {
            self.0 = rest;
        }
    }

    fn take(&mut self, byte: u8) -> bool {
        self.skip_space();
        let rest = self.0.strip_prefix(&[byte]);
        rest.inspect(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, byte: u8) -> Result<(), ParseError> {
        let missing = || ParseError::Invalid(format!("expected `{}`", char::from(byte)));
        self.take(byte).then_some(()).ok_or_else(missing)
    }
}
