//! `tables.lua` replaces the table functions whose originals can crash or run for very long. This
//! module checks their arguments.

use mlua::{Lua, Value};

use super::args::LuaArgs;
use super::binder::Binder;
use super::error::{CHUNK_NAME, LibraryError, Result};

/// The most values that Lua's stack holds besides the three arguments of `unpack`.
const UNPACKED_MAX: i64 = 7997;

pub fn replace(lua: &Lua, binder: &Binder) -> mlua::Result<()> {
    let chunk = lua.load(include_str!("tables.lua"));
    chunk.set_name(CHUNK_NAME).call((
        binder.function(lua, "insert", check_insert)?,
        binder.function(lua, "remove", check_remove)?,
        binder.function(lua, "foreach", check_foreach)?,
        binder.function(lua, "foreachi", check_foreach)?,
        binder.function(lua, "maxn", |args| args.table(1).map(drop))?,
        binder.function(lua, "sort", check_sort)?,
        binder.function(lua, "unpack", check_unpack)?,
        binder.function(lua, "sort", raise)?,
    ))
}

/// Checks the arguments of `table.insert`, and returns the position.
fn check_insert(args: &LuaArgs) -> Result<i32> {
    args.table(1)?;
    match args.count() {
        3 => Ok(args.integer(2)? as i32),
        _ => Err(LibraryError::new("wrong number of arguments to 'insert'")),
    }
}

/// Checks the arguments of `table.remove`, and returns the position.
fn check_remove(args: &LuaArgs) -> Result<i32> {
    args.table(1)?;
    Ok(args.integer(2)? as i32)
}

fn check_foreach(args: &LuaArgs) -> Result {
    args.table(1)?;
    match args.get(2) {
        Value::Function(_) => Ok(()),
        _ => Err(args.expected(2, "function")),
    }
}

/// Checks the arguments of `table.sort`. Returns whether the comparison is a function in C, which
/// no hook interrupts.
fn check_sort(args: &LuaArgs) -> Result<bool> {
    args.table(1)?;
    match args.get(2) {
        Value::Nil => Ok(false),
        Value::Function(order) => Ok(order.info().what == "C"),
        _ => Err(args.expected(2, "function")),
    }
}

/// Checks the arguments of `unpack`, and returns the first and the last index.
fn check_unpack(args: &LuaArgs) -> Result<(i32, i32)> {
    let len = args.table(1)?.raw_len() as i64;
    let first = args.integer_or(2, 1)? as i32;
    let last = args.integer_or(3, len)? as i32;
    if i64::from(last) - i64::from(first) >= UNPACKED_MAX {
        return Err(LibraryError::new("too many results to unpack"));
    }
    Ok((first, last))
}

/// Raises a message at the position of the script's call.
fn raise(args: &LuaArgs) -> Result {
    Err(LibraryError::new(args.string(1)?.to_string_lossy()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn behaves_as_in_redis() {
        super::super::testing::check(include_str!("cases/table.txt"));
    }
}
