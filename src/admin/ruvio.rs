//! `RUVIO` groups the administrative commands that Redis does not have. Replication and migration
//! declare further subcommands in their own folders.

use crate::commands::{Args, Flags, Result, Rights};
use crate::shard::{Control, ControlCommand};

pub static COMMANDS: &[ControlCommand] = &[ControlCommand::container("ruvio", -2, RUVIO)
    .about("Groups Ruvio's own administrative commands.")];

static RUVIO: &[ControlCommand] = &[
    ControlCommand::control("ruvio|digest", 2, digest)
        .with(Flags::READONLY.union(Flags::ADMIN))
        .needs(Rights::READ, Rights::READ)
        .about("Returns a fingerprint of all keys, values and deadlines."),
    ControlCommand::help("ruvio|help", 2),
];

fn digest(cx: &mut Control, _: Args) -> Result {
    cx.reply.bulk(cx.shard.keyspace().digest().to_string());
    Ok(())
}
