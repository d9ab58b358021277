//! `SHUTDOWN` stops the server.

use crate::commands::{Allowed, Args, CommandError, Flags, Result, Scope, Traits};
use crate::shard::{Control, ControlCommand};

pub static COMMANDS: &[ControlCommand] = &[ControlCommand::control("shutdown", -1, shutdown)
    .allowed(Allowed::WHILE_LOADING)
    .traits(Traits::STOPS_SERVER)
    .on(Scope::Server)
    .with(Flags::ADMIN.union(Flags::NO_MULTI))
    .about("Makes all writes durable, and stops the server.")];

/// The log holds all writes, so a snapshot is taken only with the option `SAVE`. The option `NOW`
/// changes nothing.
fn shutdown(cx: &mut Control, mut args: Args) -> Result {
    if args.keyword("ABORT") {
        args.finish()?;
        return Err(CommandError::fixed("ERR No shutdown in progress."));
    }
    let mut saves = None;
    let mut is_forced = false;
    while !args.is_empty() {
        if let Some(choice) = args.one_of(&[("SAVE", true), ("NOSAVE", false)]) {
            if saves.replace(choice) == Some(!choice) {
                return Err(CommandError::SYNTAX);
            }
        } else if args.keyword("FORCE") {
            is_forced = true;
        } else if !args.keyword("NOW") {
            return Err(CommandError::SYNTAX);
        }
    }
    if saves == Some(true) {
        match cx.await_snapshot() {
            Ok(false) => return Ok(()),
            Err(error) if !is_forced => return Err(error),
            Ok(true) | Err(_) => {}
        }
    }
    // With several shards, the connection stops the server once every shard has run the command.
    if !cx.client.is_forwarded {
        cx.shard.shut_down();
    }
    cx.client.closing = true;
    Ok(())
}
