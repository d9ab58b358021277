//! With several shards or groups, an admitted request may have to run somewhere else.

use std::sync::atomic::Ordering::SeqCst;

use super::outcome::Outcome;
use crate::cluster::Role;
use crate::commands::{Command, CommandError, Handler, Merge, Result, Scope, scanned_slot};
use crate::record::LocalMigration;
use crate::resp::Request;
use crate::shard::clients::Client;
use crate::shard::routes::{NO_MAP, SlotRoute};
use crate::shard::server_state::{CachePadded, ShardStatus};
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
    if let Some(merge) = merge_of(&session.client, command, request) {
        return match merge {
            // The handler refuses this client, which only its own shard can tell.
            Merge::Feed if session.client.is_subscriber => Ok(None),
            _ if !session.client.is_forwarded => Ok(Some(Outcome::Everywhere)),
            Merge::Keys(_) | Merge::Feed => wait_for_cutover(shard),
            Merge::Replies(_) | Merge::Undoable(..) | Merge::Refused(_) => Ok(None),
        };
    }
    let is_exec = command.is_exec();
    let slot = match command.scope {
        _ if is_exec => session.transaction_slot().unwrap_or(None),
        Scope::Keys => slot,
        Scope::SlotOption => scanned_slot(request),
        scope if scope.is_every_shard() && !session.client.is_forwarded => {
            return Ok(Some(Outcome::Everywhere));
        }
        Scope::Definitions if shard.index() != 0 => return Ok(Some(Outcome::OnShardZero)),
        Scope::Server | Scope::ServerExclusive | Scope::Flush | Scope::Definitions => None,
    };
    let Some(slot) = slot else {
        // A script can use keys that it has not declared. Whether it finds them must not depend on
        // the thread that the server port has given the connection.
        let is_script = |command: &Command| matches!(command.handler, Handler::Script(_));
        let has_script = || {
            session
                .queue
                .as_ref()
                .is_some_and(|queue| queue.any(is_script))
        };
        let must_leave =
            is_exec && session.client.is_on_server_port && shard.index() != 0 && has_script();
        return Ok(must_leave.then_some(Outcome::OnShardZero));
    };
    if !shard.role.takes_writes() && shard.config().cluster_group.is_some() {
        let writes = command.may_write() && (!is_exec || session.transaction_may_write());
        // A client whose map is out of date would otherwise take a replica's data for the primary's.
        let wants_primary = shard.role.is_managed() && !session.client.reads_from_replicas;
        if writes || wants_primary {
            return Err(refer_to_primary(shard, slot));
        }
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

/// Returns how a request covers the whole server, if it does so on the client's port.
#[inline]
pub fn merge_of(client: &Client, command: &Command, request: Request) -> Option<Merge> {
    let names_slot = || command.scope == Scope::SlotOption && scanned_slot(request).is_some();
    command
        .merge
        .filter(|_| client.is_on_server_port && !names_slot())
}

/// Fails for a request that would have to cover the whole server, but cannot leave this shard.
/// `container` names what keeps it there.
#[inline]
pub fn refuse_merged(
    client: &Client,
    command: &Command,
    request: Request,
    container: Option<&str>,
) -> Result {
    let name = command.name;
    match (merge_of(client, command, request), container) {
        (Some(Merge::Refused(advice)), _) => Err(CommandError::new(format!(
            "ERR '{name}' cannot cover all shards. {advice}"
        ))),
        (Some(_), Some(container)) => Err(CommandError::new(format!(
            "ERR '{name}' covers all shards on this port, so it is not allowed inside a {container}. \
             Send it on its own, or use a shard's port"
        ))),
        _ => Ok(()),
    }
}

/// Holds this shard's part of a request for all keys while the keys of some slots are on two shards,
/// or on none.
#[cold]
fn wait_for_cutover(shard: &Shard) -> Result<Option<Outcome>> {
    let server = shard.server();
    let logged = shard.keyspace().slot_ownership();
    // After a repair with loss, the source's log can also lack the record that gave it the slots.
    let is_still_held = |migration: LocalMigration| {
        let table = logged.table(shard.config().shards);
        let mut own_runs = table.runs().filter(|(_, owner)| *owner == shard.index());
        own_runs.any(|(run, _)| run.overlap(migration.slots).is_some())
    };
    let has_not_dropped = server.ownership.epoch() > logged.epoch()
        && server.ownership.get().migrations().any(|migration| {
            migration.source == shard.index()
                && migration.epoch > logged.epoch()
                && is_still_held(migration)
        });
    let undecided = shard.keyspace().cluster_migrations().undecided();
    let has_not_followed_map = undecided.is_some_and(|migration| {
        let own_version = shard.context.status().agreed_version.load(SeqCst);
        let is_ahead =
            |status: &CachePadded<ShardStatus>| status.agreed_version.load(SeqCst) > own_version;
        shard.routes.has_decided(migration.id) || server.shards.iter().any(is_ahead)
    });
    if !has_not_dropped && !has_not_followed_map && shard.routes.paused_slots().is_none() {
        Ok(None)
    } else if shard.role.takes_writes() || shard.role.state().is_link_up {
        Ok(Some(Outcome::Stalled))
    } else {
        Err(CommandError::fixed(
            "TRYAGAIN This replica has only half of a slot migration, and no link to its primary",
        ))
    }
}

/// Whether this shard can run a command on `slot` just now.
pub fn serves(shard: &Shard, slot: u16) -> bool {
    shard.routes.route(&shard.context, shard.keyspace(), slot) == Ok(SlotRoute::Here)
}

/// Returns the error for a command that a cluster's replica does not serve. Cluster clients look for
/// a new primary after `MOVED` and `CLUSTERDOWN`, but not after `READONLY`.
#[cold]
fn refer_to_primary(shard: &Shard, slot: u16) -> CommandError {
    let Some((group, index)) = shard.routes.map().map(|map| map.owner(slot)) else {
        return NO_MAP;
    };
    let has_primary = matches!(shard.role.state().role, Role::Replica(Some(_)));
    let is_foreign = Some(&group.name) != shard.config().cluster_group.as_ref();
    if is_foreign || (has_primary && group.address != shard.routes.mapped_address(&shard.context)) {
        CommandError::moved(slot, &group.address.for_shard(index, group.shards.len()))
    } else {
        CommandError::fixed("CLUSTERDOWN The slot's group has no primary just now")
    }
}
