//! Makes Lua functions of Rust ones.
//!
//! mlua raises a Rust error as userdata, where scripts expect a string. So a Rust function returns
//! its error message, or nil, ahead of its results, and a wrapper in Lua raises it.

use std::rc::Rc;

use mlua::{Function, IntoLuaMulti, Lua, MultiValue, Table};

use super::CheckTime;
use super::args::Args;
use super::error::{CHUNK_NAME, Result};
use super::limits::Meter;

const WRAPPER: &str = "
    local error = error
    local function finish(message, ...)
        if message then error(message, 0) end
        return ...
    end
    return function(native)
        return function(...) return finish(native(...)) end
    end";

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

    pub fn function<R: IntoLuaMulti + Default>(
        &self,
        lua: &Lua,
        name: &'static str,
        run: impl Fn(&Args) -> Result<R> + 'static,
    ) -> mlua::Result<Function> {
        self.wrap.call(self.native(lua, name, run)?)
    }

    /// The function without its wrapper. Whoever calls it must raise the message.
    pub fn native<R: IntoLuaMulti + Default>(
        &self,
        lua: &Lua,
        name: &'static str,
        run: impl Fn(&Args) -> Result<R> + 'static,
    ) -> mlua::Result<Function> {
        let meter = self.meter.clone();
        lua.create_function(move |lua, values: MultiValue| {
            match run(&Args::new(lua, &meter, values)) {
                Ok(results) => Ok((None, results)),
                Err(error) => Ok((Some(error.into_message(lua, name)?), R::default())),
            }
        })
    }

    pub fn add<R: IntoLuaMulti + Default>(
        &self,
        lua: &Lua,
        library: &Table,
        name: &'static str,
        run: impl Fn(&Args) -> Result<R> + 'static,
    ) -> mlua::Result<()> {
        library.raw_set(name, self.function(lua, name, run)?)
    }
}
