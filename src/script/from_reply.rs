//! A command's reply becomes the same Lua value as it does in Redis.

use mlua::{IntoLua, Lua, LuaString, Value};

use super::watchdog::CheckTime;
use crate::resp::parse_i64;

/// Converts one reply at the front of `input`, and advances `input` past it. A handler wrote the
/// reply, so it is well-formed.
pub fn read(lua: &Lua, input: &mut &[u8], check_time: &CheckTime) -> mlua::Result<Value> {
    check_time()?;
    let end = memchr::memchr(b'\r', input).expect("a reply starts with a line");
    let kind = input[0];
    let line = &input[1..end];
    *input = &input[end + 2..];
    let number = || parse_i64(line).expect("the line is a number");
    let wrapped = |tag: &str, value: Value| lua.create_table_from([(tag, value)]).map(Value::Table);
    match kind {
        b'+' => tagged(lua, "ok", line),
        b'-' => tagged(lua, "err", line),
        b':' => Ok(Value::Number(number() as f64)),
        b'_' => Ok(Value::Nil),
        b'#' => Ok(Value::Boolean(line == b"t")),
        b',' => {
            let double = str::from_utf8(line).ok().and_then(|text| text.parse().ok());
            wrapped(
                "double",
                Value::Number(double.expect("the line is a double")),
            )
        }
        b'$' | b'*' if number() < 0 => Ok(Value::Boolean(false)),
        b'$' | b'=' => {
            let (text, rest) = input.split_at(number() as usize);
            *input = &rest[2..];
            if kind == b'$' {
                return LuaString::wrap(text).into_lua(lua);
            }
            let parts = [("format", &text[..3]), ("string", &text[4..])];
            let parts =
                lua.create_table_from(parts.map(|(name, part)| (name, LuaString::wrap(part))))?;
            wrapped("verbatim_string", Value::Table(parts))
        }
        b'*' => {
            let table = lua.create_table_with_capacity(number() as usize, 0)?;
            for index in 1..=number() as usize {
                table.raw_seti(index, read(lua, input, check_time)?)?;
            }
            Ok(Value::Table(table))
        }
        b'%' | b'~' => {
            let table = lua.create_table()?;
            let is_map = kind == b'%';
            for _ in 0..number() {
                let key = read(lua, input, check_time)?;
                let value = if is_map {
                    read(lua, input, check_time)?
                } else {
                    Value::Boolean(true)
                };
                table.raw_set(key, value)?;
            }
            wrapped(if is_map { "map" } else { "set" }, Value::Table(table))
        }
        _ => unreachable!(
            "no command that a script can call replies with {}",
            kind as char
        ),
    }
}

/// Builds a table with one field, such as `{ok = text}`.
pub fn tagged(lua: &Lua, tag: &str, text: &[u8]) -> mlua::Result<Value> {
    lua.create_table_from([(tag, LuaString::wrap(text))])
        .map(Value::Table)
}
