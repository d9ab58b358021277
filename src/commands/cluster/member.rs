//! The commands that only coordinators and the servers of other groups send.

use std::sync::Arc;

use crate::cluster::{ClusterMap, MigrationProgress, MigrationRoute, MigrationSide};
use crate::commands::replication::{check_versions, from_json, reply_json};
use crate::commands::{Args, CommandError, Control, Host, LinkKind, Result, Wait};
use crate::config::Config;
use crate::routing::{SLOT_COUNT, hash_slot};
use crate::store::Keyspace;

pub const NO_MAP: CommandError =
    CommandError::fixed("CLUSTERDOWN This server has no map yet. It waits for the coordinators");
/// After this long a coordinator is answered although there is no news.
const PATIENCE_MS: u64 = 100;

fn refusal(reason: String) -> CommandError {
    CommandError::new(format!("ERR {reason}"))
}

pub fn map(cx: &mut Control, args: Args) -> Result {
    let config = cx.host.config();
    let Some(group) = &config.cluster_group else {
        return Err(CommandError::fixed("ERR this server has no cluster-group"));
    };
    if args.is_empty() {
        reply_json(cx, &cx.host.map().cloned());
        return Ok(());
    }
    let new: ClusterMap = from_json(args)?;
    new.check().map_err(refusal)?;
    new.check_member(group, config.shards).map_err(refusal)?;
    let is_newer = match cx.host.map().filter(|old| old.identity.is_some()) {
        _ if new.identity.is_none() => return Err(refusal("the map has no identity".into())),
        Some(old) if old.identity != new.identity => {
            return Err(refusal("this server belongs to another cluster".into()));
        }
        Some(old) => new.version > old.version,
        // A replica has what its primary had, and may be behind.
        None if !cx.host.role().takes_writes() => true,
        None => {
            check_keys(cx.keyspace, config, cx.host.shard(), &new).map_err(refusal)?;
            true
        }
    };
    if is_newer {
        cx.host.take_map(Arc::new(new));
    }
    cx.reply.ok();
    Ok(())
}

/// Refuses a map that would put any of a shard's keys out of reach.
pub fn check_keys(
    keyspace: &Keyspace,
    config: &Config,
    shard: usize,
    map: &ClusterMap,
) -> std::result::Result<(), String> {
    if keyspace.slot_ownership().epoch() > 0 {
        return Err(format!(
            "slots have been moved between this server's shards. Undo that first, with `wal-tools \
             compact DIR --shards {}`",
            config.shards
        ));
    }
    if let Some((db, _)) = keyspace.databases().find(|(db, _)| *db > 0) {
        return Err(format!(
            "this server has keys in database {db}, and a cluster has only database 0"
        ));
    }
    let group = config
        .cluster_group
        .as_ref()
        .and_then(|name| map.group(name));
    let own = group.iter().flat_map(|group| &group.shards[shard]).copied();
    let mut is_allowed = vec![false; SLOT_COUNT.into()];
    for slots in
        (own.chain(keyspace.importing_slots())).chain(keyspace.group_migrations().frozen_slots())
    {
        is_allowed[slots.first.into()..=slots.last.into()].fill(true);
    }
    let mut slots = keyspace.database(0).iter().map(|it| hash_slot(it.key()));
    match slots.find(|slot| !is_allowed[usize::from(*slot)]) {
        None => Ok(()),
        Some(slot) => Err(format!(
            "shard {shard} has keys in slot {slot}, which the map gives to shard {} of the group \
             {}. Slots that have keys change hands only by COORDINATOR MOVE",
            map.owner(slot).1,
            map.owner(slot).0.name
        )),
    }
}

/// That of a move which is running by this shard's map, and has this shard at the given end.
pub fn running_route(
    host: &dyn Host,
    id: u64,
    end: fn(&MigrationRoute) -> &MigrationSide,
) -> std::result::Result<MigrationRoute, String> {
    let own = (host.config().cluster_group.as_ref(), host.shard());
    let route = host.map().and_then(|map| map.route_of(id));
    match route.filter(|route| (Some(&end(route).group), end(route).shard) == own) {
        _ if !host.role().takes_writes() => Err("this server is not a primary".into()),
        Some(route) => Ok(route.clone()),
        None => Err(format!(
            "this shard's map gives it no such part in move {id}"
        )),
    }
}

/// The first call starts the move.
pub fn transfer(cx: &mut Control, mut args: Args) -> Result {
    let (id, now_ms) = (args.i64()? as u64, cx.host.elapsed_ms());
    let until_ms = match cx.client.waiting.take() {
        Some(Wait::Transfer { until_ms }) => until_ms,
        _ => now_ms + PATIENCE_MS,
    };
    let route = running_route(cx.host, id, |route| &route.source).map_err(refusal)?;
    let status = cx.host.move_status();
    let progress = match status.filter(|it| it.coordinated.as_ref().is_some_and(|it| it.0 == id)) {
        Some(status) if status.is_ready => MigrationProgress::Ready,
        Some(status) => status
            .error
            .map_or(MigrationProgress::Copying, MigrationProgress::Failed),
        // It cannot know how far the target had got.
        None if id <= cx.keyspace.group_migrations().last_id() => {
            MigrationProgress::Failed("the source has restarted during the hand-over".into())
        }
        None => {
            cx.host.order_transfer(id, &route);
            MigrationProgress::Copying
        }
    };
    match progress {
        MigrationProgress::Copying if now_ms < until_ms => {
            cx.client.waiting = Some(Wait::Transfer { until_ms });
        }
        progress => reply_json(cx, &progress),
    }
    Ok(())
}

/// After its `OK` the connection is the link of a move.
pub fn import(cx: &mut Control, mut args: Args) -> Result {
    check_versions(cx, &mut args, "source")?;
    let id = args.i64()? as u64;
    running_route(cx.host, id, |route| &route.target).map_err(refusal)?;
    (cx.client.becomes, cx.client.closing) = (Some(LinkKind::Import(id)), true);
    cx.reply.ok();
    Ok(())
}
