//! This module wraps the standard functions that stay in C, so that each checks the time limit
//! first.
//!
//! No hook runs while C calls C, as `table.foreach` or a chain of `__concat` does. And a few of the
//! functions take time out of all proportion to memory, for the reasons that `large` gives. A
//! wrapper is a C function that runs the original in its own frame, so it costs a few nanoseconds
//! and leaves every error message as it was.
//!
//! A Lua error jumps over the frames of this file, so they hold nothing that must be dropped.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr;

use mlua::{Function, Lua, Table, Value, ffi, lua_CFunction, lua_State};

use super::binder::Binder;
use super::large;
use crate::script::watchdog::CheckTime;
use crate::script::watchdog::has_expired;

/// The most bytes of arguments that go to an original function. A larger call goes to the
/// replacement in `large`.
const LARGE_BYTES: usize = 256 << 10;
/// What an argument counts for, besides its length.
const ARGUMENT_BYTES: usize = 32;
const STACK_BUFFER_BYTES: usize = 4 << 10;

// A wrapper's upvalues.
const ORIGINAL: c_int = ffi::lua_upvalueindex(1);
const CHECK_TIME: c_int = ffi::lua_upvalueindex(2);
const REPLACEMENT: c_int = ffi::lua_upvalueindex(3);

/// Wraps the standard functions. It must run before anything else is added to the libraries.
pub fn install(lua: &Lua, binder: &Binder, check_time: &CheckTime) -> mlua::Result<()> {
    let check_time = check_time.clone();
    let check_time = lua.create_function(move |_, ()| check_time())?;
    let wrap = |library: &Table, name: &str, original: Function| {
        let replacement = large::replacement(lua, binder, name, &original)?;
        let wrapper: lua_CFunction = match (name, &replacement) {
            ("concat", _) => concat,
            (_, Some(_)) => choose_by_size,
            (_, None) => run_original,
        };
        // SAFETY: The three arguments become the upvalues that a wrapper expects. None of the
        // originals has an upvalue or an environment of its own.
        let wrapper: Function = unsafe {
            lua.exec_raw((original, &check_time, replacement), |state| {
                ffi::lua_pushcclosure(state, wrapper, 3);
            })
        }?;
        library.raw_set(name, wrapper)
    };
    let globals = lua.globals();
    for name in ["math", "string", "table"] {
        let library: Table = globals.get(name)?;
        let members: Vec<(String, Value)> = library.pairs().collect::<mlua::Result<_>>()?;
        for (name, member) in members {
            if let Value::Function(original) = member {
                wrap(&library, &name, original)?;
            }
        }
    }
    // The other basic functions never read a string as a number.
    for name in ["select", "tonumber"] {
        wrap(&globals, name, globals.get(name)?)?;
    }
    Ok(())
}

/// Raises the timeout error if the script is out of time.
#[inline]
unsafe fn check_time(state: *mut lua_State) {
    if has_expired() {
        // SAFETY: The caller is a wrapper, with room for a value on its stack.
        unsafe {
            ffi::lua_pushvalue(state, CHECK_TIME);
            ffi::lua_call(state, 0, 0);
        }
    }
}

unsafe extern "C-unwind" fn run_original(state: *mut lua_State) -> c_int {
    // SAFETY: Lua calls this as a wrapper, and the stack holds the arguments for the original.
    unsafe {
        check_time(state);
        let original = ffi::lua_tocfunction(state, ORIGINAL);
        original.expect("the standard functions are in C")(state)
    }
}

unsafe extern "C-unwind" fn choose_by_size(state: *mut lua_State) -> c_int {
    // SAFETY: Lua calls this as a wrapper, with room for 20 values on the stack. The replacement
    // returns a message or nil, and then one result.
    unsafe {
        let count = ffi::lua_gettop(state);
        let mut bytes = count as usize * ARGUMENT_BYTES;
        for index in 1..=count {
            if ffi::lua_type(state, index) == ffi::LUA_TSTRING {
                bytes += ffi::lua_objlen(state, index);
            }
        }
        if bytes <= LARGE_BYTES {
            return run_original(state);
        }
        ffi::lua_pushvalue(state, REPLACEMENT);
        ffi::lua_insert(state, 1);
        ffi::lua_call(state, count, 2);
        if ffi::lua_type(state, 1) != ffi::LUA_TNIL {
            ffi::lua_settop(state, 1);
            ffi::lua_error(state);
        }
        1
    }
}

/// Replaces `table.concat`, whose arguments do not show how much work it has. It builds the result
/// in one buffer, and checks the time at each item.
unsafe extern "C-unwind" fn concat(state: *mut lua_State) -> c_int {
    const BUFFER_INDEX: c_int = 5;
    let mut small = MaybeUninit::<[u8; STACK_BUFFER_BYTES]>::uninit();
    let mut buffer = small.as_mut_ptr().cast::<u8>();
    let mut capacity = STACK_BUFFER_BYTES;
    let mut len = 0;
    // SAFETY: Lua calls this as a wrapper, with room for 20 values on the stack. The stack keeps
    // the separator, the item and a grown buffer alive while they are used, and the buffer has room
    // before each copy.
    unsafe {
        let mut separator_len = 0;
        let separator = ffi::luaL_optlstring(state, 2, c"".as_ptr(), &mut separator_len);
        ffi::luaL_checktype(state, 1, ffi::LUA_TTABLE);
        let first = ffi::luaL_optinteger(state, 3, 1) as c_int;
        let last = ffi::luaL_optinteger(state, 4, ffi::lua_objlen(state, 1) as _) as c_int;
        ffi::lua_settop(state, BUFFER_INDEX);
        for index in first..=last {
            check_time(state);
            ffi::lua_rawgeti_(state, 1, index);
            let mut item_len = 0;
            let item = ffi::lua_tolstring(state, -1, &mut item_len);
            if item.is_null() {
                // Given only this item, the original raises its own error.
                ffi::lua_settop(state, 2);
                ffi::lua_pushnumber(state, index.into());
                ffi::lua_pushnumber(state, index.into());
                return run_original(state);
            }
            let gap = if index < last { separator_len } else { 0 };
            let needed = len + item_len + gap;
            if needed > capacity {
                capacity = needed.max(capacity + capacity / 2);
                let grown = ffi::lua_newuserdata(state, capacity).cast();
                ptr::copy_nonoverlapping(buffer, grown, len);
                ffi::lua_replace(state, BUFFER_INDEX);
                buffer = grown;
            }
            ptr::copy_nonoverlapping(item.cast(), buffer.add(len), item_len);
            ptr::copy_nonoverlapping(separator.cast(), buffer.add(len + item_len), gap);
            len = needed;
            ffi::lua_pop(state, 1);
        }
        ffi::lua_pushlstring_(state, buffer.cast(), len);
    }
    1
}

#[cfg(test)]
mod tests {
    use mlua::Lua;

    use super::super::install;
    use super::super::testing::TestSandbox;
    use crate::script::watchdog::tests::{fail_once_expired, watch};

    #[test]
    fn no_function_starts_after_the_deadline_even_where_no_hook_runs() {
        let lua = Lua::new();
        install(&lua, &fail_once_expired()).unwrap();
        let _watchdog = watch(&lua);
        lua.load("expire()").exec().unwrap_err();
        lua.remove_global_hook();
        for call in [
            "tonumber('1')",
            "select('1', 2)",
            "math.floor('1')",
            "math.max('1')",
            "('a'):sub('1')",
            "('a'):upper()",
            "table.concat({'a'})",
        ] {
            let error = lua.load(call).exec().unwrap_err().to_string();
            assert!(error.contains("out of time"), "{call}: {error}");
        }
    }

    #[test]
    fn concat_behaves_as_the_original() {
        let ours = TestSandbox::new();
        let original = TestSandbox::without_libraries();
        for arguments in [
            "",
            "1",
            "{}",
            "{}, {}",
            "{1, 2.5, 'a\\0b'}",
            "{1, 2, 3}, 0",
            "{1, 2, 3}, ', ', 2",
            "{1, 2, 3}, nil, '2', 2.9",
            "{1, 2, 3}, '-', 3, 2",
            "{1, 2, 3}, '-', 'x'",
            "{1, 2, 3}, '-', 1, 4",
            "{1, {}, 3}, '-'",
            "{[-1] = 'a', [0] = 'b'}, '-', -1, 0, 'more', 'still more'",
            "{[2^31 - 1] = 'a'}, '-', 2^31 - 1, 2^31 - 1",
            "list(3000), '::'",
            "list(3, ''), ('-'):rep(5000)",
        ] {
            let call = format!("table.concat({arguments})");
            assert_eq!(ours.outcome(&call), original.outcome(&call), "{call}");
        }
    }
}
