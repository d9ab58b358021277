//! A library function reads its arguments with the same conversions and errors as Lua's own
//! functions.

use mlua::{BorrowedBytes, Lua, LuaString, MultiValue, Table, Value};

use super::error::{LibraryError, Result};
use super::limits::Meter;

/// The arguments of one call of a library function. They are numbered from 1.
pub struct LuaArgs<'a> {
    pub lua: &'a Lua,
    pub meter: &'a Meter,
    values: MultiValue,
}

impl<'a> LuaArgs<'a> {
    pub fn new(lua: &'a Lua, meter: &'a Meter, values: MultiValue) -> Self {
        Self { lua, meter, values }
    }

    pub fn count(&self) -> usize {
        self.values.len()
    }

    pub fn get(&self, number: usize) -> &Value {
        const NIL: &Value = &Value::Nil;
        self.values.get(number - 1).unwrap_or(NIL)
    }

    pub fn string(&self, number: usize) -> Result<LuaString> {
        let string = self.lua.coerce_string(self.get(number).clone())?;
        string.ok_or_else(|| self.expected(number, "string"))
    }

    pub fn bytes(&self, number: usize) -> Result<BorrowedBytes> {
        match self.get(number) {
            Value::String(string) => Ok(string.as_bytes()),
            _ => Ok(self.string(number)?.as_bytes()),
        }
    }

    pub fn number(&self, number: usize) -> Result<f64> {
        let value = self.coerce_number(self.get(number))?;
        value.ok_or_else(|| self.expected(number, "number"))
    }

    pub fn coerce_number(&self, value: &Value) -> Result<Option<f64>> {
        let Value::String(text) = value else {
            return Ok(as_number(value));
        };
        self.meter.spend(text.as_bytes().len())?;
        Ok(self.lua.coerce_number(value.clone())?)
    }

    pub fn integer(&self, number: usize) -> Result<i64> {
        self.number(number).map(truncate)
    }

    pub fn integer_or(&self, number: usize, default: i64) -> Result<i64> {
        match self.get(number) {
            Value::Nil => Ok(default),
            _ => self.integer(number),
        }
    }

    pub fn table(&self, number: usize) -> Result<&Table> {
        let table = self.get(number).as_table();
        table.ok_or_else(|| self.expected(number, "table"))
    }

    pub fn expected(&self, number: usize, kind: &str) -> LibraryError {
        let found = self.values.get(number - 1).map_or("no value", type_name);
        LibraryError::argument(number, format!("{kind} expected, got {found}"))
    }
}

/// Returns the value if it is a number. Lua 5.1 has only doubles, but mlua presents whole numbers
/// as integers.
pub fn as_number(value: &Value) -> Option<f64> {
    match *value {
        Value::Integer(integer) => Some(integer as f64),
        Value::Number(number) => Some(number),
        _ => None,
    }
}

/// Casts to an integer as C does on x86-64, where a number that does not fit becomes the least
/// integer.
pub fn truncate(number: f64) -> i64 {
    if number < -(i64::MIN as f64) {
        number as i64
    } else {
        i64::MIN
    }
}

pub fn is_true(value: &Value) -> bool {
    !matches!(value, Value::Nil | Value::Boolean(false))
}

/// Returns the same name as Lua's `type`.
pub fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Integer(_) => "number",
        Value::LightUserData(_) | Value::Error(_) | Value::Other(_) => "userdata",
        other => other.type_name(),
    }
}

/// Returns the text before the first zero byte, which is all that C code sees of a pattern or a
/// format.
pub fn until_nul(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}
