//! The libraries are installed once into each new Lua state.

use mlua::Lua;

use super::binder::Binder;
use super::{bit, cjson, cmsgpack, strings, structs, tables, time_checks};
use crate::script::watchdog::CheckTime;

/// A handle on the library settings that a script can change.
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
/// that could overflow the stack or run without end. Some replacements are loops in Lua, which only
/// an instruction hook can end.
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
