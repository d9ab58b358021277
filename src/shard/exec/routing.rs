//! With several shards or groups, an admitted request may have to run somewhere else.

use super::outcome::Outcome;
use crate::cluster::Role;
use crate::commands::{Command, CommandError, Result, Scope, scanned_slot};
use crate::resp::Request;
use crate::shard::routes::{NO_MAP, SlotRoute};
use crate::shard::sessions::Session;
use crate::shard::state::Shard;

/// Returns the outcome of a request whose keys lie in `slot`, unless it can run here and now.
#[inline]
pub fn divert(
    shard: &Shard,
    session: &Session,
    command: &Command,
    request: Request,
    slot: Option<u16>,
) -> Result<Option<Outcome>> {
    let is_exec = command.is_exec();
    let slot = match command.scope {
        _ if is_exec => session.transaction_slot().unwrap_or(None),
        Scope::Keys => slot,
        Scope::SlotOption => scanned_slot(request),
        scope if scope.is_every_shard() && !session.client.is_forwarded => {
            return Ok(Some(Outcome::Everywhere));
        }
        Scope::Definitions if shard.index() != 0 => return Ok(Some(Outcome::OnFirstShard)),
        Scope::Server | Scope::ServerExclusive | Scope::Flush | Scope::Definitions => None,
    };
    let Some(slot) = slot else { return Ok(None) };
    if !shard.role.takes_writes()
        && shard.config().cluster_group.is_some()
        && command.may_write()
        && (!is_exec || session.transaction_may_write())
    {
        return Err(refer_to_primary(shard, slot));
    }
    let is_queued = session.queue.is_some() && !is_exec;
    Ok(
        match shard.routes.route(&shard.context, shard.keyspace(), slot)? {
            _ if is_queued => None,
            SlotRoute::Here => None,
            SlotRoute::Paused => Some(Outcome::Stalled),
            SlotRoute::OtherShard => Some(Outcome::Elsewhere(slot)),
        },
    )
}

/// Whether this shard can run a command on `slot` just now.
pub fn serves(shard: &Shard, slot: u16) -> bool {
    shard.routes.route(&shard.context, shard.keyspace(), slot) == Ok(SlotRoute::Here)
}

/// Returns the error for a write on a cluster's replica. Cluster clients look for a new primary
/// after `MOVED` and `CLUSTERDOWN`, but not after `READONLY`.
#[cold]
fn refer_to_primary(shard: &Shard, slot: u16) -> CommandError {
    let Some((group, index)) = shard.routes.map().map(|map| map.owner(slot)) else {
        return NO_MAP;
    };
    let has_primary = matches!(shard.role.state().role, Role::Replica(Some(_)));
    let is_foreign = Some(&group.name) != shard.config().cluster_group.as_ref();
    if is_foreign || (has_primary && group.address != shard.routes.mapped_address(&shard.context)) {
        CommandError::moved(slot, &group.address.for_shard(index))
    } else {
        CommandError::fixed("CLUSTERDOWN The slot's group has no primary just now")
    }
}
