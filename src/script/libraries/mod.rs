//! The libraries that scripts have besides Lua's own, and bounded forms of some of those.

mod args;
mod binder;
mod bit;
mod cjson;
mod cmsgpack;
mod error;
mod large;
mod limits;
mod pattern;
mod strings;
mod structs;
mod tables;
#[cfg(test)]
mod testing;
mod time_checks;

use std::rc::Rc;

use mlua::Lua;

pub use args::until_nul;
use binder::Binder;
pub use limits::decoding;

/// Fails once the running script has had its time. It only reads two flags. Code that can run long
/// calls it now and then, since no hook interrupts it.
pub type CheckTime = Rc<dyn Fn() -> mlua::Result<()>>;

/// What a script can change in the libraries.
pub struct Libraries {
    json: cjson::SharedSettings,
}

impl Libraries {
    /// Forgets the settings that a script made.
    pub fn reset(&self) {
        self.json.take();
    }
}

/// Adds the globals `cjson`, `cmsgpack`, `struct` and `bit`, and replaces the standard functions
/// that could overflow the stack or run without end. Some of those become loops in Lua, which
/// only an instruction hook can end.
pub fn install(lua: &Lua, check_time: &CheckTime) -> mlua::Result<Libraries> {
    let binder = Binder::new(lua, check_time)?;
    time_checks::install(lua, &binder, check_time)?;
    let json = cjson::SharedSettings::default();
    let globals = lua.globals();
    globals.set("cjson", cjson::library(lua, &binder, &json)?)?;
    globals.set("cmsgpack", cmsgpack::library(lua, &binder)?)?;
    globals.set("struct", structs::library(lua, &binder)?)?;
    globals.set("bit", bit::library(lua, &binder)?)?;
    strings::replace(lua, &binder)?;
    tables::replace(lua, &binder)?;
    Ok(Libraries { json })
}
