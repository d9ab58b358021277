//! A flush of a server with several shards is all or nothing.
//!
//! Shard 0 runs the command, and gives the flush the next id. A primary's shard that finds a higher
//! id on any other shard logs the flush too, without being asked. So the same code completes a flush
//! whose client has gone, and one that a crash or a failover has interrupted. A shard that knows of
//! a flush serves no data until all shards have it on disk.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::outcome::Outcome;
use super::pending::settle_fills;
use crate::commands::{Command, CommandError, Merge, Result, Scope};
use crate::record::{Op, OpBuffer, ServerFlushEdit, ShardEdit};
use crate::shard::clients::Client;
use crate::shard::db::WriteError;
use crate::shard::flush_progress::FlushState;
use crate::shard::origin::Origin;
use crate::shard::sessions::Session;
use crate::shard::state::Shard;

/// Logs a flush that another shard has logged, and publishes this shard's progress.
#[inline]
pub fn advance_server_flush(shard: &mut Shard) {
    if shard.config().has_several_shards() {
        advance(shard);
    }
}

fn advance(shard: &mut Shard) {
    let latest_id = shard.server().flushes.latest_id();
    let is_primary = shard.role.takes_writes();
    // A migration between groups may have been completed just as the flush began. Its decision says
    // whose keys those are, so it comes first.
    let must_log = is_primary
        && shard.keyspace().flush_id() < latest_id
        && shard.keyspace().cluster_migrations().undecided().is_none();
    let is_refused = must_log && matches!(log_flush(shard, latest_id), Err(WriteError::Refused(_)));

    let index = shard.index();
    let id = shard.keyspace().flush_id();
    let last_sequence = shard.log().last_sequence();
    if shard.server().flushes.set_logged(index, id) {
        shard.exec.flush_sequence = last_sequence;
        if is_primary {
            shard.db.log_mut().sync_now();
        }
    }
    let log = shard.db.log();
    let flushes = &shard.context.server().flushes;
    // A replica's log can have been cut since the record was noted.
    let needed = shard.exec.flush_sequence.min(last_sequence);
    if flushes.synced_id(index) != id
        && (log.data_dir().is_none() || log.synced_sequence() >= needed)
    {
        // Whoever sees the id must also see that its record is synced.
        shard.publish_progress();
        flushes.set_synced(index, id);
    }
    flushes.set_failed(index, is_refused || log.has_failed());

    let is_unfinished = is_primary && flushes.state() != FlushState::Complete;
    if std::mem::replace(&mut shard.exec.has_unfinished_flush, is_unfinished) && !is_unfinished {
        shard.context.retry_stalled_requests();
    }
}

#[cold]
fn log_flush(shard: &mut Shard, id: u64) -> std::result::Result<(), WriteError> {
    let mut ops = OpBuffer::default();
    ops.push(&Op::of_shard(b"", ServerFlushEdit::SetId(id)));
    // A server with several shards has only database 0.
    if shard.keyspace().database(0).len() > 0 {
        ops.push(&Op::of_shard(b"", ShardEdit::Flush));
    }
    shard.read_clock();
    shard.commit(Origin::ServerFlush, ops.bytes())?;
    shard.db.fills_mut().cancel_database(0);
    settle_fills(shard);
    Ok(())
}

/// Returns whether `command` only repeats, on this shard, a flush that shard 0 has run or refused.
/// It is sent here so that its reply waits for this shard's record too.
#[inline]
pub fn repeats_flush(shard: &Shard, command: &Command) -> bool {
    command.scope == Scope::Flush && shard.index() != 0 && shard.role.takes_writes()
}

/// Returns whether `command` sees the keys of all shards. It must not run here in the moment between
/// shard 0's flush and this shard's next iteration.
#[inline]
pub fn reads_all_shards(client: &Client, command: &Command) -> bool {
    client.is_on_server_port && matches!(command.merge, Some(Merge::Keys(_) | Merge::Feed))
}

/// Returns the outcome of a request that has to wait because of a flush, or that is a flush and has
/// to wait before it begins.
#[cold]
pub fn hold_for_flush(
    shard: &mut Shard,
    client: &Client,
    command: &Command,
) -> Result<Option<Outcome>> {
    if !command.uses_data() && !reads_all_shards(client, command) {
        return Ok(None);
    }
    advance_server_flush(shard);
    if !shard.role.takes_writes() {
        return Ok(None);
    }
    let flushes = &shard.server().flushes;
    let has_flushed = shard.keyspace().flush_id() == flushes.latest_id();
    match flushes.state() {
        _ if has_flushed && repeats_flush(shard, command) => Ok(None),
        FlushState::Complete if command.scope == Scope::Flush => check_flush_can_begin(shard),
        FlushState::Complete => Ok(None),
        FlushState::Running => Ok(Some(Outcome::Stalled)),
        FlushState::FailedOn(_) if has_flushed && !command.may_write() => Ok(None),
        FlushState::FailedOn(failed) => Err(CommandError::new(format!(
            "MISCONF A flush is unfinished, because shard {failed} cannot write its log. It is \
             completed when that shard can, or at the next start"
        ))),
    }
}

/// A flush cannot be taken back once it is logged, so it begins only if all shards can follow.
fn check_flush_can_begin(shard: &Shard) -> Result<Option<Outcome>> {
    let statuses = &shard.server().shards;
    if let Some(failed) = statuses
        .iter()
        .position(|status| status.has_failed_log.load(Relaxed))
    {
        return Err(CommandError::new(format!(
            "MISCONF The log of shard {failed} has failed. Nothing was flushed"
        )));
    }
    // While a migration is undecided, a flush would hit one of two copies of its slots, and it is
    // not known which copy counts.
    let is_undecided = statuses
        .iter()
        .any(|status| status.has_undecided_migration.load(Acquire));
    Ok(is_undecided.then_some(Outcome::Stalled))
}

/// Tells the other shards of a flush command that has run here, before its client releases the lock
/// on all shards. `WAIT` then waits for this shard's record too, whoever has logged it.
#[cold]
pub fn finish_flush_command(shard: &mut Shard, session: &mut Session) {
    if shard.config().has_several_shards() {
        advance(shard);
        session.client.last_write = shard.log().last_sequence();
    }
}
