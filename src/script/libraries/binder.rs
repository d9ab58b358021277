//! The binder turns Rust functions into Lua functions.
//!
//! mlua raises a Rust error as userdata, where scripts expect a string. So a Rust function returns
//! its error message, or nil, ahead of its results, and a wrapper in Lua raises it.

use std::rc::Rc;

use mlua::{Function, IntoLuaMulti, Lua, MultiValue, Table};

use super::args::LuaArgs;
use super::error::{CHUNK_NAME, Result};
use super::limits::Meter;
use crate::script::watchdog::CheckTime;

const WRAPPER: &str = "
    local error = error
    local function finish(message, ...)
        if message then error(message, 0) end
        return ...
    end
    return function(native)
        return function(...) return finish(native(...)) end
    end";

/// A factory for library functions, which gives them all one `Meter`.
#[derive(Clone)]
pub struct Binder {
    wrap: Function,
    meter: Rc<Meter>,
}

impl Binder {
    pub fn new(lua: &Lua, check_time: &CheckTime) -> mlua::Result<Self> {
        Ok(Self {
            wrap: lua.load(WRAPPER).set_name(CHUNK_NAME).call(())?,
            meter: Rc::new(Meter::new(check_time.clone())),
        })
    }

    /// Returns `run` as a Lua function that raises its errors as strings.
    pub fn function<R: IntoLuaMulti + Default>(
        &self,
        lua: &Lua,
        name: &'static str,
        run: impl Fn(&LuaArgs) -> Result<R> + 'static,
    ) -> mlua::Result<Function> {
        self.wrap.call(self.native(lua, name, run)?)
    }

    /// Returns `run` as a Lua function without the wrapper. The caller of that function must raise
    /// the message that it returns.
    pub fn native<R: IntoLuaMulti + Default>(
        &self,
        lua: &Lua,
        name: &'static str,
        run: impl Fn(&LuaArgs) -> Result<R> + 'static,
    ) -> mlua::Result<Function> {
        let meter = self.meter.clone();
        lua.create_function(move |lua, values: MultiValue| {
            match run(&LuaArgs::new(lua, &meter, values)) {
                Ok(results) => Ok((None, results)),
                Err(error) => Ok((Some(error.into_message(lua, name)?), R::default())),
            }
        })
    }

    /// Adds `run` to `library` under `name`.
    pub fn add<R: IntoLuaMulti + Default>(
        &self,
        lua: &Lua,
        library: &Table,
        name: &'static str,
        run: impl Fn(&LuaArgs) -> Result<R> + 'static,
    ) -> mlua::Result<()> {
        library.raw_set(name, self.function(lua, name, run)?)
    }
}
