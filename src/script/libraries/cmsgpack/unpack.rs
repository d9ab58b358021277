//! MessagePack to Lua values. Nothing is reserved for a length that the input merely announces.

use mlua::{Lua, MultiValue, Table, Value};
use rmp::Marker;

use crate::script::libraries::args::Args;
use crate::script::libraries::error::{LibraryError, Result};
use crate::script::libraries::limits::{Meter, NESTING_MAX, RESULTS_MAX, VALUE_STEPS, decoding};

/// Up to `limit` values from `offset` on, after the offset of the next, which is -1 at the end.
/// If both are 0: all the values, and no offset.
pub fn unpack(args: &Args, input: &[u8], limit: i32, offset: i32) -> Result<MultiValue> {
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
    let (lua, meter) = (args.lua, args.meter);
    let mut reader = Reader { lua, meter, rest };
    let mut results = MultiValue::new();
    decoding(lua, rest.len(), || {
        while !reader.rest.is_empty() && (takes_all || results.len() < limit as usize) {
            if results.len() == RESULTS_MAX {
                return Err(LibraryError::new(
                    "stack overflow (too many return values at once; \
                     use unpack_one or unpack_limit instead.)",
                ));
            }
            results.push_back(reader.value()?);
        }
        Ok(())
    })?;
    if !takes_all {
        results.push_front(Value::Number(match reader.rest.len() {
            0 => -1.0,
            left => (len - left) as f64,
        }));
    }
    Ok(results)
}

struct Reader<'a> {
    lua: &'a Lua,
    meter: &'a Meter,
    rest: &'a [u8],
}

/// A table that is being filled.
struct Open {
    table: Table,
    len: usize,
    filled: usize,
    awaits: Awaits,
}

enum Awaits {
    Element,
    Key,
    ValueOf(Value),
}

impl Open {
    fn add(&mut self, value: Value) -> Result {
        match &self.awaits {
            Awaits::Key => {
                self.awaits = Awaits::ValueOf(value);
                return Ok(());
            }
            Awaits::Element => self.table.raw_set(self.filled + 1, value)?,
            Awaits::ValueOf(Value::Nil) => {
                return Err(LibraryError::unplaced("table index is nil"));
            }
            Awaits::ValueOf(Value::Number(key)) if key.is_nan() => {
                return Err(LibraryError::unplaced("table index is NaN"));
            }
            Awaits::ValueOf(key) => {
                self.table.raw_set(key, value)?;
                self.awaits = Awaits::Key;
            }
        }
        self.filled += 1;
        Ok(())
    }
}

impl<'a> Reader<'a> {
    fn value(&mut self) -> Result<Value> {
        let mut path = Vec::new();
        loop {
            let value = match path.pop_if(|open: &mut Open| open.filled == open.len) {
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
    fn item(&mut self, path: &mut Vec<Open>) -> Result<Option<Value>> {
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
        let mut open = |awaits| {
            if path.len() == NESTING_MAX {
                return Err(LibraryError::new(
                    "stack overflow (input is nested too deeply)",
                ));
            }
            path.push(Open {
                table: self.lua.create_table()?,
                len: field as usize,
                filled: 0,
                awaits,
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
                return open(Awaits::Element);
            }
            Marker::FixMap(_) | Marker::Map16 | Marker::Map32 => return open(Awaits::Key),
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
