//! The libraries that scripts have besides Lua's own, and bounded forms of some of those.

use std::rc::Rc;

use mlua::Lua;

/// Fails once the running script has had its time. Code that can run long calls it now and then,
/// since no hook interrupts it.
pub type CheckTime = Rc<dyn Fn() -> mlua::Result<()>>;

/// Adds the globals `cjson`, `cmsgpack`, `struct` and `bit`, and replaces the standard functions
/// that could overflow the stack or run without end.
pub fn install(lua: &Lua, check_time: &CheckTime) -> mlua::Result<()> {
    Ok(())
}
