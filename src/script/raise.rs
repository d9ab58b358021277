//! An error reply travels through Lua inside a Lua error, so that it reaches the client with its
//! code.

use mlua::Error;

use crate::commands::CommandError;

/// An error reply on its way through Lua.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.text())]
pub struct Raised(pub CommandError);

/// Wraps an error reply as a Lua error, which `Sandbox::explain` unwraps again.
pub fn raise(error: CommandError) -> Error {
    Error::external(Raised(error))
}
