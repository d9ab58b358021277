//! `SCRIPT KILL` and `FUNCTION KILL` stop the scripts of other shards. The remaining script commands
//! are run by `shard::exec`.

use crate::commands::{Args, CommandError, Result};
use crate::shard::{Control, ControlCommand};

pub static COMMANDS: &[ControlCommand] = &[
    ControlCommand::control("script|kill", 2, kill)
        .about("Stops and undoes the scripts that other shards are running."),
    ControlCommand::control("function|kill", 2, kill)
        .about("Stops and undoes the functions and scripts that other shards are running."),
];

/// A shard takes no request while it runs a script, so only the other shards can be running one.
fn kill(cx: &mut Control, _: Args) -> Result {
    let mut has_killed = false;
    for shard in &cx.shard.server().shards {
        has_killed |= shard.kill_switch.kill();
    }
    if !has_killed {
        let text = "NOTBUSY No scripts in execution right now.";
        return Err(CommandError::fixed(text));
    }
    cx.reply.ok();
    Ok(())
}
