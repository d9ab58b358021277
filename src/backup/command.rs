//! `wal-tools` opens its link with `RUVIO BACKUP`.

use crate::commands::{Args, CommandError, Flags, Result, Rights};
use crate::shard::{Control, ControlCommand, LinkKind};

pub static COMMANDS: &[ControlCommand] = &[ControlCommand::control("ruvio|backup", 4, open_link)
    .with(Flags::ADMIN.union(Flags::NO_MULTI))
    .needs(Rights::READ, Rights::READ)
    .about("Turns a connection from wal-tools into a link on which it reads the log's files.")];

fn open_link(cx: &mut Control, mut args: Args) -> Result {
    cx.check_link_versions(&mut args, "tool")?;
    cx.require_log()?;
    if !cx.shard.has_room_for_a_follower() {
        return Err(CommandError::fixed("ERR max number of clients reached"));
    }
    cx.client.becomes = Some(LinkKind::Backup);
    cx.client.closing = true;
    cx.reply.ok();
    Ok(())
}
