//! Only replicas and coordinators send these commands.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::role::{await_role_change, request_role_change};
use crate::broadcast;
use crate::cluster::{ClusterMembership, LeaseGrant, MemberReport, Role, RoleChange};
use crate::commands::{Args, CommandError, Result};
use crate::shard::{Control, LinkKind, Shard};

/// Replies with `OK`, after which the connection is a replication link, or a link for messages.
pub fn follow(cx: &mut Control, mut args: Args) -> Result {
    cx.check_link_versions(&mut args, "replica")?;
    if broadcast::take_link_request(cx, &args) {
        return Ok(());
    }
    cx.require_log()?;
    // The shard counts are compared first, so that a replica that is refused does not turn
    // replication on.
    let replica_shards = args.i64()?;
    let shards = cx.shard.config().shards;
    if replica_shards != shards as i64 {
        let text = format!("ERR the replica has {replica_shards} shards, and its primary {shards}");
        return Err(CommandError::new(text));
    }
    if !cx.shard.has_room_for_a_follower() {
        return Err(CommandError::fixed("ERR max number of clients reached"));
    }
    let is_off = cx.shard.role.state().role == Role::Off;
    if (is_off || cx.client.waiting.is_some()) && !await_role_change(cx, RoleChange::ServeReplicas)?
    {
        return Ok(());
    }
    cx.client.becomes = Some(LinkKind::Replication);
    cx.client.closing = true;
    cx.reply.ok();
    Ok(())
}

pub fn report(cx: &mut Control, _: Args) -> Result {
    cx.require_log()?;
    cx.reply_json(&member_report(cx.shard));
    Ok(())
}

fn member_report(shard: &Shard) -> MemberReport {
    let shards = &shard.server().shards;
    let state = shard.role.state();
    let map = shard.routes.map();
    let last_migration_ids = shards
        .iter()
        .map(|status| status.last_migration_id.load(Relaxed));
    let membership = |group| ClusterMembership {
        group,
        identity: map.and_then(|map| map.identity),
        version: map.map_or(0, |map| map.version),
        agreed_version: shard.server().agreed_version(),
        last_migration_id: last_migration_ids.fold(0, u64::max),
    };
    MemberReport {
        run_id: shard.context.run_id().into(),
        elapsed_ms: shard.context.elapsed_ms(),
        epoch: state.epoch,
        role: state.role.clone(),
        lineage: shard.log().data_dir().map(|dir| dir.manifest().lineage()),
        synced: shards
            .iter()
            .map(|status| status.synced_sequence.load(Acquire))
            .collect(),
        is_loading: state.loading_since_ms.is_some(),
        is_in_sync: state.is_in_sync,
        is_link_up: state.is_link_up,
        has_failed_log: shards
            .iter()
            .any(|status| status.has_failed_log.load(Relaxed)),
        needs_lease: shard.config().primary_lease,
        membership: shard.config().cluster_group.clone().map(membership),
    }
}

/// Requests the assigned role without waiting for the change. Later reports show the outcome.
pub fn assign(cx: &mut Control, mut args: Args) -> Result {
    cx.require_log()?;
    request_role_change(cx, RoleChange::Assign(args.json()?))?;
    cx.reply.ok();
    Ok(())
}

/// Adds a coordinator's grant to the lease, and replies with whether the grant was accepted.
pub fn renew(cx: &mut Control, mut args: Args) -> Result {
    let grant: LeaseGrant = args.json()?;
    let context = &cx.shard.context;
    let state = cx.shard.role.state();
    // A grant is meant for one process in one term as the primary.
    let is_accepted = state.role == Role::Primary
        && grant.epoch == state.epoch
        && grant.run_id == context.run_id();
    if is_accepted {
        let now_ms = context.elapsed_ms();
        context.server().lease.add_grant(&grant, now_ms);
    }
    cx.reply.flag(is_accepted);
    Ok(())
}
