//! Waiting until writes are on this server's disk, or on those of its replicas.

use crate::cluster::{ClientDurability, Role};
use crate::commands::{Args, CommandError, Result};
use crate::config::Durability;
use crate::shard::{Control, Wait};

const CONFIRMATION_TIMEOUT_MS: u64 = 5000;

pub fn timeout_ms(args: &mut Args) -> Result<u64> {
    let timeout_ms = args
        .i64()
        .map_err(|_| CommandError::fixed("ERR timeout is not an integer or out of range"))?;
    u64::try_from(timeout_ms).map_err(|_| CommandError::fixed("ERR timeout is negative"))
}

pub fn wait(cx: &mut Control, mut args: Args) -> Result {
    let (wanted, timeout_ms) = (args.i64()?.max(0), timeout_ms(&mut args)?);
    if let Some(replicas) = await_copies(cx, "WAIT", wanted as usize, timeout_ms, false)? {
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
    let timeout_ms = timeout_ms(&mut args)?;
    let has_log = cx.shard.config().durability != Durability::Memory;
    let is_synced = match (wants_local, has_log) {
        (true, false) => {
            let text = "ERR WAITAOF cannot be used when numlocal is set but durability is memory.";
            return Err(CommandError::fixed(text));
        }
        (true, true) => cx.shard.db.log_mut().poll_sync(cx.client.last_write)?,
        (false, _) => has_log && cx.shard.log().synced_sequence() >= cx.client.last_write,
    };
    let awaits_sync = wants_local && !is_synced;
    if let Some(replicas) = await_copies(cx, "WAITAOF", wanted, timeout_ms, awaits_sync)? {
        cx.reply.array(2);
        cx.reply.flag(is_synced);
        cx.reply.count(replicas);
    }
    Ok(())
}

/// How many replicas have the connection's writes, or `None` while the command must wait.
fn await_copies(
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
    let (now_ms, wants_replicas) = (cx.shard.context.elapsed_ms(), replicas < wanted);
    let until_ms = match cx.client.waiting.take() {
        Some(Wait::Acknowledgement { until_ms, .. }) => until_ms,
        _ if timeout_ms == 0 => u64::MAX,
        _ => now_ms + timeout_ms,
    };
    if !((wants_replicas || awaits_sync) && cx.may_wait && now_ms <= until_ms) {
        return Ok(Some(replicas));
    }
    // Replicas are sent only what is synced.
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
    let timeout_ms = match args.keyword("TIMEOUT") {
        true => timeout_ms(&mut args)?,
        false => CONFIRMATION_TIMEOUT_MS,
    };
    args.finish()?;
    if replicas > 0 && cx.shard.role.state().role == Role::Off {
        let text = "ERR CLIENT DURABILITY needs replication on this server";
        return Err(CommandError::fixed(text));
    }
    cx.client.confirmation = (replicas > 0).then_some(ClientDurability {
        replicas,
        timeout_ms,
    });
    cx.reply.ok();
    Ok(())
}
