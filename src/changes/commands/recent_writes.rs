//! `CHANGES START` and `CHANGES <number>` read the short list of writes that a shard keeps in memory.

use super::subscribe::filter_for_client;
use crate::commands::{Args, CommandError, Result};
use crate::shard::Control;

pub fn start(cx: &mut Control, _: Args) -> Result {
    cx.reply.count(cx.shard.observers.recent_writes.start());
    Ok(())
}

pub fn after(cx: &mut Control, mut args: Args) -> Result {
    let seen = args.at_least(0, CommandError::NOT_POSITIVE)?;
    let filter = filter_for_client(cx, "changes|");
    let writes = cx.shard.observers.recent_writes.after(seen);
    let readable: Vec<_> = writes.filter(|(_, _, key)| filter.may_read(key)).collect();
    cx.reply.array(readable.len());
    for (number, line, _) in readable {
        cx.reply.array(2);
        cx.reply.count(number);
        cx.reply.bulk(line);
    }
    Ok(())
}
