//! `RUVIO` groups the administrative commands that Redis does not have. Replication and migration
//! declare further subcommands in their own folders.

use crate::commands::{Args, Flags, Merge, Result, Rights};
use crate::resp::{Reply, ReplyReader, Request};
use crate::shard::{Control, ControlCommand};
use crate::store::Digest;

pub static COMMANDS: &[ControlCommand] = &[ControlCommand::container("ruvio", -2, RUVIO)
    .about("Groups Ruvio's own administrative commands.")];

static RUVIO: &[ControlCommand] = &[
    ControlCommand::control("ruvio|digest", 2, digest)
        .merged(Merge::Keys(merge_digests))
        .with(Flags::READONLY.union(Flags::ADMIN))
        .needs(Rights::READ, Rights::READ)
        .about("Returns a fingerprint of all keys, values and deadlines."),
    ControlCommand::help("ruvio|help", 2),
];

fn digest(cx: &mut Control, _: Args) -> Result {
    cx.reply.bulk(cx.shard.keyspace().digest().to_string());
    Ok(())
}

fn merge_digests(_: Request, replies: &[&[u8]], out: &mut Reply) {
    let digest = |reply: &&[u8]| ReplyReader::new(reply).text().parse::<Digest>();
    let sum: Digest = replies.iter().flat_map(digest).sum();
    out.bulk(sum.to_string());
}
