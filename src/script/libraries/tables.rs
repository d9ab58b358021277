//! The functions on tables whose originals can crash or run for very long. They are in
//! `tables.lua`; here their arguments are checked.

use mlua::{Lua, Value};

use super::args::Args;
use super::binder::Binder;
use super::error::{CHUNK_NAME, LibraryError, Result};

/// What Lua's stack holds besides the three arguments.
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

/// Gives the position.
fn check_insert(args: &Args) -> Result<i32> {
    args.table(1)?;
    match args.count() {
        3 => Ok(args.integer(2)? as i32),
        _ => Err(LibraryError::new("wrong number of arguments to 'insert'")),
    }
}

/// Gives the position.
fn check_remove(args: &Args) -> Result<i32> {
    args.table(1)?;
    Ok(args.integer(2)? as i32)
}

fn check_foreach(args: &Args) -> Result {
    args.table(1)?;
    match args.get(2) {
        Value::Function(_) => Ok(()),
        _ => Err(args.expected(2, "function")),
    }
}

/// Whether the order is a function in C, which no hook interrupts.
fn check_sort(args: &Args) -> Result<bool> {
    args.table(1)?;
    match args.get(2) {
        Value::Nil => Ok(false),
        Value::Function(order) => Ok(order.info().what == "C"),
        _ => Err(args.expected(2, "function")),
    }
}

/// Gives the first and the last index.
fn check_unpack(args: &Args) -> Result<(i32, i32)> {
    let len = args.table(1)?.raw_len() as i64;
    let (first, last) = (
        args.integer_or(2, 1)? as i32,
        args.integer_or(3, len)? as i32,
    );
    if i64::from(last) - i64::from(first) >= UNPACKED_MAX {
        return Err(LibraryError::new("too many results to unpack"));
    }
    Ok((first, last))
}

/// Raises a message at the position of the script's call.
fn raise(args: &Args) -> Result {
    Err(LibraryError::new(args.string(1)?.to_string_lossy()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn behaves_as_in_redis() {
        super::super::testing::check(include_str!("cases/table.txt"));
    }
}
