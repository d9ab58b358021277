//! A program is a script or a function that has been compiled and is ready to call.

use std::rc::Rc;

use mlua::RegistryKey;

use super::flags::ScriptFlags;

/// A compiled script or function.
#[derive(Clone)]
pub struct Program {
    pub(super) body: RegistryValue,
    /// The script's SHA-1 or the function's name, for errors.
    pub(super) name: Rc<str>,
    pub(super) flags: ScriptFlags,
    /// Whether the program gets keys and arguments as parameters, rather than in `KEYS` and `ARGV`.
    pub(super) has_parameters: bool,
}

/// A Lua value that outlives its command. It lies in Lua's registry, because mlua has only 8,000
/// handles of its own, which the arguments of a running script's calls need.
#[derive(Clone)]
pub struct RegistryValue(pub(super) Rc<RegistryKey>);
