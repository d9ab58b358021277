//! These commands wait until a connection's writes are on this server's disk, or on its replicas'
//! disks.

use crate::cluster::{ClientDurability, Role};
use crate::commands::{Args, CommandError, Result};
use crate::config::Durability;
use crate::shard::{Control, Wait};

/// The timeout of `CLIENT DURABILITY` without the option `TIMEOUT`.
const CONFIRMATION_TIMEOUT_MS: u64 = 5000;

/// Takes a timeout in milliseconds from `args`, with the errors that Redis has for it.
pub fn parse_timeout_ms(args: &mut Args) -> Result<u64> {
    let timeout_ms = args
        .i64()
        .map_err(|_| CommandError::fixed("ERR timeout is not an integer or out of range"))?;
    u64::try_from(timeout_ms).map_err(|_| CommandError::fixed("ERR timeout is negative"))
}

pub fn wait(cx: &mut Control, mut args: Args) -> Result {
    let wanted = args.i64()?.max(0) as usize;
    let timeout_ms = parse_timeout_ms(&mut args)?;
    if let Some(replicas) = await_replicas(cx, "WAIT", wanted, timeout_ms, false)? {
        cx.reply.count(replicas);
    }
    Ok(())
}

pub fn waitaof(cx: &mut Control, mut args: Args) -> Result {
    let wants_local = match args.i64()? {
        local @ 0..=1 => local == 1,
        _ => {
            return Err(CommandError::fixed(
                "ERR value is out of range, value must between 0 and 1",
            ));
        }
    };
    let wanted = args.at_least(0, CommandError::NOT_POSITIVE)?;
    let timeout_ms = parse_timeout_ms(&mut args)?;
    let has_log = cx.shard.config().durability != Durability::Memory;
    if wants_local && !has_log {
        let text = "ERR WAITAOF cannot be used when numlocal is set but durability is memory.";
        return Err(CommandError::fixed(text));
    }
    let is_synced = if wants_local {
        cx.shard.db.log_mut().poll_sync(cx.client.last_write)?
    } else {
        has_log && cx.shard.log().synced_sequence() >= cx.client.last_write
    };
    let awaits_sync = wants_local && !is_synced;
    if let Some(replicas) = await_replicas(cx, "WAITAOF", wanted, timeout_ms, awaits_sync)? {
        cx.reply.array(2);
        cx.reply.flag(is_synced);
        cx.reply.count(replicas);
    }
    Ok(())
}

/// Returns how many replicas have the connection's writes, or `None` while the command must wait.
fn await_replicas(
    cx: &mut Control,
    name: &str,
    wanted: usize,
    timeout_ms: u64,
    awaits_sync: bool,
) -> Result<Option<usize>> {
    if cx.shard.role.state().role.is_replica() {
        let text = format!("ERR {name} cannot be used with replica instances.");
        return Err(CommandError::new(text));
    }
    if cx.client.has_lost_writes {
        cx.client.closing = true;
        let text = "ERR a failover may have discarded writes of this connection, which now closes";
        return Err(CommandError::fixed(text));
    }
    let replicas = cx.shard.role.replicas().holding(cx.client.last_write);
    let wants_replicas = replicas < wanted;
    let now_ms = cx.shard.context.elapsed_ms();
    let until_ms = match cx.client.waiting.take() {
        Some(Wait::Acknowledgement { until_ms, .. }) => until_ms,
        _ if timeout_ms == 0 => u64::MAX,
        _ => now_ms + timeout_ms,
    };
    let is_satisfied = !wants_replicas && !awaits_sync;
    if is_satisfied || !cx.may_wait || now_ms > until_ms {
        return Ok(Some(replicas));
    }
    cx.shard.role.note_wait_for_replicas(now_ms);
    // Most replicas are sent only synced records, so the wait begins by requesting a sync.
    if cx.shard.role.state().role != Role::Off {
        cx.shard.db.log_mut().poll_sync(cx.client.last_write)?;
    }
    cx.client.waiting = Some(Wait::Acknowledgement {
        until_ms,
        wants_replicas,
    });
    Ok(None)
}

pub fn client_durability(cx: &mut Control, mut args: Args) -> Result {
    if !args.keyword("REPLICAS") {
        return Err(CommandError::SYNTAX);
    }
    let replicas = args.at_least(0, CommandError::NOT_POSITIVE)?;
    let timeout_ms = if args.keyword("TIMEOUT") {
        parse_timeout_ms(&mut args)?
    } else {
        CONFIRMATION_TIMEOUT_MS
    };
    args.finish()?;
    if replicas > 0 && cx.shard.role.state().role == Role::Off {
        let text = "ERR CLIENT DURABILITY needs replication on this server";
        return Err(CommandError::fixed(text));
    }
    cx.client.skips_replicas = replicas == 0;
    cx.client.confirmation = (replicas > 0).then_some(ClientDurability {
        replicas,
        timeout_ms,
    });
    cx.reply.ok();
    Ok(())
}
