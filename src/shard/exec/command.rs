//! A command outside a transaction runs its handler, and then commits what that has emitted.

use super::growth::{Growth, stored_bytes};
use super::handler::run_handler;
use super::pending::{commit_command, fail_for_memory, hold_reply, settle_fills};
use crate::commands::{Args, Command, Flags, Keys};
use crate::resp::Request;
use crate::shard::db::WriteError;
use crate::shard::sessions::Session;
use crate::shard::state::Shard;

/// Runs a data command as a record of its own. After an error, the caller must drop the reply.
#[inline]
pub fn run_data_command(
    shard: &mut Shard,
    session: &mut Session,
    command: &Command,
    request: Request,
    args: Args,
) -> Result<(), WriteError> {
    if command.flags.contains(Flags::WRITE) {
        shard.log().admit_writer()?;
    }
    let mut growth = None;
    if command.flags.contains(Flags::DENYOOM) {
        growth = Growth::begin(shard, session, stored_bytes(request))?;
    }
    if let Some(growth) = &growth {
        growth.limit_command(&mut shard.exec.pending);
    }
    run_handler(shard, session, command, args, true);
    if let Some(growth) = &mut growth {
        growth.measure_command(&mut shard.exec.pending);
    }
    if growth.is_some_and(|growth| growth.is_refused()) || session.reply.lacks_memory() {
        return Err(fail_for_memory(shard, session, growth, false));
    }
    let wrote = commit_command(shard)?;
    settle_fills(shard);
    let has_unnamed_keys = std::mem::take(&mut shard.exec.pending.has_unnamed_keys);
    // A read of named keys waits only for the last write to those keys.
    let reflected = if wrote || command.keys == Keys::None || has_unnamed_keys {
        shard.log().last_sequence()
    } else {
        shard.log().last_write_to(command.keys.of(request))
    };
    hold_reply(shard, session, reflected, wrote)
}
