//! This module converts MessagePack to Lua values. No memory is reserved for a length that the
//! input merely announces.

use mlua::{Lua, MultiValue, Table, Value};
use rmp::Marker;

use crate::script::libraries::args::LuaArgs;
use crate::script::libraries::error::{LibraryError, Result};
use crate::script::libraries::limits::{Meter, NESTING_MAX, RESULTS_MAX, VALUE_STEPS, decoding};

/// Returns the offset of the next value, which is -1 at the end of the input, followed by up to
/// `limit` values from `offset` on. If `limit` and `offset` are both 0, it returns all the values
/// and no offset.
pub fn unpack(args: &LuaArgs, input: &[u8], limit: i32, offset: i32) -> Result<MultiValue> {
    let len = input.len();
    if offset < 0 || limit < 0 {
        // Redis gives the length in place of the limit.
        let request = format!("offset of {offset} and limit of {len}");
        return Err(LibraryError::new(format!(
            "Invalid request to unpack with {request}."
        )));
    }
    let Some(rest) = input.get(offset as usize..) else {
        let message = format!("Start offset {offset} greater than input length {len}.");
        return Err(LibraryError::new(message));
    };
    let takes_all = limit == 0 && offset == 0;
    let lua = args.lua;
    let meter = args.meter;
    let mut unpacker = Unpacker { lua, meter, rest };
    let mut results = MultiValue::new();
    decoding(lua, rest.len(), || {
        while !unpacker.rest.is_empty() && (takes_all || results.len() < limit as usize) {
            if results.len() == RESULTS_MAX {
                return Err(LibraryError::new(
                    "stack overflow (too many return values at once; \
                     use unpack_one or unpack_limit instead.)",
                ));
            }
            results.push_back(unpacker.value()?);
        }
        Ok(())
    })?;
    if !takes_all {
        results.push_front(Value::Number(match unpacker.rest.len() {
            0 => -1.0,
            left => (len - left) as f64,
        }));
    }
    Ok(results)
}

struct Unpacker<'a> {
    lua: &'a Lua,
    meter: &'a Meter,
    rest: &'a [u8],
}

/// A table that is being filled.
struct OpenTable {
    table: Table,
    len: usize,
    filled: usize,
    expected: Expected,
}

enum Expected {
    Element,
    Key,
    ValueOf(Value),
}

impl OpenTable {
    fn add(&mut self, value: Value) -> Result {
        match &self.expected {
            Expected::Key => {
                self.expected = Expected::ValueOf(value);
                return Ok(());
            }
            Expected::Element => self.table.raw_set(self.filled + 1, value)?,
            Expected::ValueOf(Value::Nil) => {
                return Err(LibraryError::without_position("table index is nil"));
            }
            Expected::ValueOf(Value::Number(key)) if key.is_nan() => {
                return Err(LibraryError::without_position("table index is NaN"));
            }
            Expected::ValueOf(key) => {
                self.table.raw_set(key, value)?;
                self.expected = Expected::Key;
            }
        }
        self.filled += 1;
        Ok(())
    }
}

impl<'a> Unpacker<'a> {
    fn value(&mut self) -> Result<Value> {
        let mut path = Vec::new();
        loop {
            let value = match path.pop_if(|open: &mut OpenTable| open.filled == open.len) {
                Some(full) => Some(Value::Table(full.table)),
                None => self.item(&mut path)?,
            };
            match (value, path.last_mut()) {
                (Some(value), Some(open)) => open.add(value)?,
                (Some(value), None) => return Ok(value),
                (None, _) => {}
            }
        }
    }

    /// Reads a plain value, or else the head of a table, which it adds to `path`.
    fn item(&mut self, path: &mut Vec<OpenTable>) -> Result<Option<Value>> {
        self.meter.spend(VALUE_STEPS)?;
        let marker = Marker::from_u8(self.take(1)?[0]);
        let field = match marker {
            Marker::FixPos(field) | Marker::FixStr(field) => field.into(),
            Marker::FixArray(len) | Marker::FixMap(len) => len.into(),
            Marker::U8 | Marker::I8 | Marker::Str8 => self.big_endian(1)?,
            Marker::U16 | Marker::I16 | Marker::Str16 => self.big_endian(2)?,
            Marker::Array16 | Marker::Map16 => self.big_endian(2)?,
            Marker::U32 | Marker::I32 | Marker::F32 | Marker::Str32 => self.big_endian(4)?,
            Marker::Array32 | Marker::Map32 => self.big_endian(4)?,
            Marker::U64 | Marker::I64 | Marker::F64 => self.big_endian(8)?,
            _ => 0,
        };
        let mut open = |expected| {
            if path.len() == NESTING_MAX {
                return Err(LibraryError::new(
                    "stack overflow (input is nested too deeply)",
                ));
            }
            path.push(OpenTable {
                table: self.lua.create_table()?,
                len: field as usize,
                filled: 0,
                expected,
            });
            Ok(None)
        };
        Ok(Some(match marker {
            Marker::Null => Value::Nil,
            Marker::True | Marker::False => Value::Boolean(marker == Marker::True),
            Marker::FixPos(_) | Marker::U8 | Marker::U16 | Marker::U32 => {
                Value::Number(field as f64)
            }
            Marker::FixNeg(number) => Value::Number(number.into()),
            Marker::I8 => Value::Number((field as i8).into()),
            Marker::I16 => Value::Number((field as i16).into()),
            Marker::I32 => Value::Number((field as i32).into()),
            // Redis too reads the top bit of an unsigned number as a sign.
            Marker::I64 | Marker::U64 => Value::Number(field as i64 as f64),
            Marker::F32 => Value::Number(f32::from_bits(field as u32).into()),
            Marker::F64 => Value::Number(f64::from_bits(field)),
            Marker::FixStr(_) | Marker::Str8 | Marker::Str16 | Marker::Str32 => {
                let bytes = self.take(field as usize)?;
                self.meter.spend(bytes.len())?;
                Value::String(self.lua.create_string(bytes)?)
            }
            Marker::FixArray(_) | Marker::Array16 | Marker::Array32 => {
                return open(Expected::Element);
            }
            Marker::FixMap(_) | Marker::Map16 | Marker::Map32 => return open(Expected::Key),
            _ => return Err(LibraryError::new("Bad data format in input.")),
        }))
    }

    fn big_endian(&mut self, len: usize) -> Result<u64> {
        let bytes = self.take(len)?.iter();
        Ok(bytes.fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        let bytes = self.rest.split_off(..len);
        bytes.ok_or_else(|| LibraryError::new("Missing bytes in input."))
    }
}
