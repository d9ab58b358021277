//! This module compiles Lua code under the time limit.
//!
//! No hook interrupts the compiler, and some code takes it quadratic time: a long chain of `or`,
//! or many constants with one hash. So it gets the text in short pieces, and none once time is up.

#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_void};

use mlua::{Function, Lua, LuaString, Value, ffi};

use super::libraries::until_nul;
use super::watchdog::CheckTime;

const PIECE_BYTES: usize = 128;
/// The first byte of bytecode. Lua does not check bytecode, and runs whatever it says.
const BYTECODE_MARK: u8 = 0x1b;

/// The text that the compiler has yet to read.
struct UnreadText<'a> {
    rest: &'a [u8],
    check_time: &'a CheckTime,
}

/// Compiles source code, and refuses bytecode. The inner error is the compiler's message.
pub fn compile(
    lua: &Lua,
    code: &[u8],
    chunk_name: &[u8],
    check_time: &CheckTime,
) -> mlua::Result<Result<Function, LuaString>> {
    if code.first() == Some(&BYTECODE_MARK) {
        return lua.create_string("attempt to load a binary chunk").map(Err);
    }
    let name = CString::new(until_nul(chunk_name)).expect("it has no zero byte");
    let mut source = UnreadText {
        rest: code,
        check_time,
    };
    let source = (&raw mut source).cast();
    // SAFETY: `lua_load` catches its own errors and pushes one value. The source and the name
    // outlive the call.
    let outcome = unsafe {
        lua.exec_raw((), |state| {
            ffi::lua_load(state, next_piece, source, name.as_ptr());
        })
    }?;
    // A text that was cut short may still have compiled.
    check_time()?;
    match outcome {
        Value::Function(function) => Ok(Ok(function)),
        Value::String(message) => Ok(Err(message)),
        other => unreachable!("lua_load gave a {}", other.type_name()),
    }
}

/// Hands the compiler the next piece of text. An empty piece ends the text. This function must not
/// touch Lua, whose parser does not protect its own strings against a reader that collects garbage.
unsafe extern "C-unwind" fn next_piece(
    _: *mut ffi::lua_State,
    source: *mut c_void,
    len: *mut usize,
) -> *const c_char {
    // SAFETY: These are the source that `compile` passed, and Lua's place for the length.
    let (source, len) = unsafe { (&mut *source.cast::<UnreadText>(), &mut *len) };
    if (source.check_time)().is_err() {
        source.rest = &[];
    }
    *len = source.rest.len().min(PIECE_BYTES);
    let piece = source.rest.as_ptr();
    source.rest = &source.rest[*len..];
    piece.cast()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::rc::Rc;

    use super::*;

    #[test]
    fn compiling_stops_at_the_piece_where_time_runs_out() {
        let checks = Rc::new(Cell::new(0));
        let counter = checks.clone();
        let check_time: CheckTime = Rc::new(move || match counter.replace(counter.get() + 1) {
            ..10 => Ok(()),
            _ => Err(mlua::Error::runtime("out of time")),
        });
        // Every piece ends with a statement, so the part that was read is valid code.
        let code = "a=1;".repeat(100_000);
        let lua = Lua::new();
        assert!(compile(&lua, code.as_bytes(), b"=test", &check_time).is_err());
        assert!(checks.get() < 20, "{} checks", checks.get());
    }
}
