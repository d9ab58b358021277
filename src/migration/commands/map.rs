//! `RUVIO MAP` returns the cluster's map, or takes a newer one from a coordinator.

use std::sync::Arc;

use super::refusal::refusal;
use crate::cluster::ClusterMap;
use crate::commands::{Args, CommandError, Result};
use crate::config::Config;
use crate::routing::{SLOT_COUNT, hash_slot};
use crate::shard::Control;
use crate::store::Keyspace;

pub fn map(cx: &mut Control, mut args: Args) -> Result {
    let config = cx.shard.config();
    let Some(group) = &config.cluster_group else {
        return Err(CommandError::fixed("ERR this server has no cluster-group"));
    };
    if args.is_empty() {
        cx.reply_json(&cx.shard.routes.map().map(|map| ClusterMap::clone(map)));
        return Ok(());
    }
    let new: ClusterMap = args.json()?;
    new.check().map_err(refusal)?;
    new.check_member(group, config.shards).map_err(refusal)?;
    if new.identity.is_none() {
        return Err(refusal("the map has no identity".into()));
    }
    let is_newer = match cx.shard.routes.map().filter(|old| old.identity.is_some()) {
        Some(old) if old.identity != new.identity => {
            return Err(refusal("this server belongs to another cluster".into()));
        }
        Some(old) if cx.shard.routes.confirmed_map().is_none() => new.version >= old.version,
        Some(old) => new.version > old.version,
        // A replica's keys are not checked, since they are its primary's and may be out of date.
        None if !cx.shard.role.takes_writes() => true,
        None => {
            check_first_map(cx.shard.keyspace(), config, cx.shard.index(), &new)
                .map_err(refusal)?;
            true
        }
    };
    if is_newer {
        cx.shard.install_map(Arc::new(new));
    }
    cx.reply.ok();
    Ok(())
}

/// Refuses a map that would put any of a shard's keys out of reach.
pub fn check_first_map(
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
    let importing = keyspace.importing_slots();
    let frozen = keyspace.cluster_migrations().frozen_slots();
    for slots in own.chain(importing).chain(frozen) {
        is_allowed[slots.first.into()..=slots.last.into()].fill(true);
    }
    let mut slots = keyspace
        .database(0)
        .iter()
        .map(|entry| hash_slot(entry.key()));
    match slots.find(|slot| !is_allowed[usize::from(*slot)]) {
        None => Ok(()),
        Some(slot) => Err(format!(
            "shard {shard} has keys in slot {slot}, which the map gives to shard {} of the group \
             {}. Slots that have keys change owner only by COORDINATOR MOVE",
            map.owner(slot).1,
            map.owner(slot).0.name
        )),
    }
}
