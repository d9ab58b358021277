//! This module converts Lua values to JSON.

use mlua::{Table, Value};

use super::number;
use super::settings::{ARRAY_MARK, CjsonSettings, Toggle};
use crate::script::libraries::args::{LuaArgs, as_number, type_name};
use crate::script::libraries::error::{LibraryError, Result};
use crate::script::libraries::limits::{NESTING_MAX, OutputBuffer, VALUE_STEPS, each_pair};

pub fn encode(args: &LuaArgs, settings: CjsonSettings) -> Result<Value> {
    let output = OutputBuffer::new(args.meter);
    let mut encoder = Encoder { output, settings };
    encoder.value(args.get(1), 0)?;
    encoder.output.finish(args.lua)
}

/// The state of one `cjson.encode`. The methods that recurse do little else, because 1000 levels of
/// them must fit on the stack.
struct Encoder<'a> {
    output: OutputBuffer<'a>,
    settings: CjsonSettings,
}

impl Encoder<'_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result {
        let Value::Table(table) = value else {
            return self.plain(value);
        };
        match self.array_len(table, depth + 1)? {
            Some(len) => self.array(table, len, depth + 1),
            None => self.object(table, depth + 1),
        }
    }

    fn array(&mut self, table: &Table, len: usize, depth: usize) -> Result {
        self.output.push(b"[")?;
        for index in 1..=len {
            let element = self.start_element(table, index)?;
            self.value(&element, depth)?;
        }
        self.output.push(b"]")
    }

    fn start_element(&mut self, table: &Table, index: usize) -> Result<Value> {
        if index > 1 {
            self.output.push(b",")?;
        }
        Ok(table.raw_get(index)?)
    }

    fn object(&mut self, table: &Table, depth: usize) -> Result {
        self.output.push(b"{")?;
        let start = self.output.bytes.len();
        each_pair(table, depth, &mut |key, value| {
            self.start_member(&key, self.output.bytes.len() == start)?;
            self.value(&value, depth).map(|()| true)
        })?;
        self.output.push(b"}")
    }

    fn start_member(&mut self, key: &Value, is_first: bool) -> Result {
        self.output.push(if is_first { b"\"" } else { b",\"" })?;
        match (key, as_number(key)) {
            (Value::String(string), _) => self.escaped(&string.as_bytes())?,
            (_, Some(number)) => self.number(number)?,
            _ => {
                return Err(refusal(
                    type_name(key),
                    "table key must be a number or string",
                ));
            }
        }
        self.output.push(b"\":")
    }

    /// Returns the length of `table` as an array, or `None` if it is to be encoded as an object.
    fn array_len(&self, table: &Table, depth: usize) -> Result<Option<usize>> {
        let settings = &self.settings;
        let meter = self.output.meter;
        if depth > settings.encode_depth_max.min(NESTING_MAX) {
            return Err(LibraryError::new(format!(
                "Cannot serialise, excessive nesting ({depth})"
            )));
        }
        meter.spend(VALUE_STEPS)?;
        if let Some(metatable) = table.metatable()
            && metatable.raw_get(ARRAY_MARK)?
        {
            return Ok(Some(table.raw_len()));
        }
        let mut count = 0;
        let mut len = 0;
        each_pair(table, 0, &mut |key, _| {
            count += 1;
            len = match key {
                Value::Integer(index @ 1..=0x7fff_ffff) => len.max(index as usize),
                _ => 0,
            };
            Ok(len > 0)
        })?;
        let is_too_sparse = settings.sparse_ratio > 0
            && len > count * settings.sparse_ratio
            && len > settings.sparse_safe_len;
        if is_too_sparse && settings.converts_sparse == Toggle::Off {
            return Err(refusal("table", "excessively sparse array"));
        }
        Ok((len > 0 && !is_too_sparse).then_some(len))
    }

    fn plain(&mut self, value: &Value) -> Result {
        self.output.meter.spend(VALUE_STEPS)?;
        match (value, as_number(value)) {
            (_, Some(number)) => self.number(number),
            (Value::String(string), _) => {
                self.output.push(b"\"")?;
                self.escaped(&string.as_bytes())?;
                self.output.push(b"\"")
            }
            (Value::Boolean(true), _) => self.output.push(b"true"),
            (Value::Boolean(false), _) => self.output.push(b"false"),
            _ if value.is_nil() || value.is_null() => self.output.push(b"null"),
            _ => Err(refusal(type_name(value), "type not supported")),
        }
    }

    fn number(&mut self, number: f64) -> Result {
        if number.is_finite() {
            number::write(&mut self.output.bytes, number, self.settings.precision);
            return Ok(());
        }
        self.output
            .push(match self.settings.encodes_invalid_numbers {
                Toggle::Off => return Err(refusal("number", "must not be NaN or Inf")),
                Toggle::Null => b"null",
                Toggle::On if number.is_nan() => b"nan",
                Toggle::On if number < 0.0 => b"-inf",
                Toggle::On => b"inf",
            })
    }

    fn escaped(&mut self, mut rest: &[u8]) -> Result {
        let needs_escape = |byte: &u8| matches!(byte, ..b' ' | b'"' | b'\\' | b'/' | 0x7f);
        while let Some(index) = rest.iter().position(needs_escape) {
            self.output.push(&rest[..index])?;
            let hex = |digit: u8| b"0123456789abcdef"[usize::from(digit)];
            match rest[index] {
                0x08 => self.output.push(b"\\b"),
                b'\t' => self.output.push(b"\\t"),
                b'\n' => self.output.push(b"\\n"),
                0x0c => self.output.push(b"\\f"),
                b'\r' => self.output.push(b"\\r"),
                byte @ (b'"' | b'\\' | b'/') => self.output.push(&[b'\\', byte]),
                byte => {
                    self.output
                        .push(&[b'\\', b'u', b'0', b'0', hex(byte >> 4), hex(byte & 15)])
                }
            }?;
            rest = &rest[index + 1..];
        }
        self.output.push(rest)
    }
}

fn refusal(kind: &str, reason: &str) -> LibraryError {
    LibraryError::new(format!("Cannot serialise {kind}: {reason}"))
}
