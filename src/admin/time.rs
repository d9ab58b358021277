//! `TIME` reads the server's clock.

use crate::commands::{Allowed, Args, Result};
use crate::shard::{Control, ControlCommand};

pub static COMMANDS: &[ControlCommand] = &[ControlCommand::control("time", 1, time)
    .allowed(Allowed::WHILE_LOADING.union(Allowed::IN_SCRIPTS))
    .fast()
    .about("Returns the server's clock, in seconds and microseconds.")];

fn time(cx: &mut Control, _: Args) -> Result {
    let micros = cx.shard.context.clock().now_micros();
    let parts = [micros / 1_000_000, micros % 1_000_000];
    cx.reply.bulks(parts.map(|part| part.to_string()));
    Ok(())
}
