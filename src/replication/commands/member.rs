//! Other servers and coordinators open their links with these commands. `RUVIO REPORT` lets an
//! operator see what a coordinator is told.

use super::role::await_role_change;
use crate::broadcast;
use crate::cluster::{Role, RoleChange};
use crate::commands::{Args, CommandError, Result};
use crate::replication::member::MemberAgent;
use crate::shard::{Control, LinkKind};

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
    let report = MemberAgent::of(cx.shard).report(cx.shard.context.elapsed_ms(), |_| true);
    cx.reply_json(&report);
    Ok(())
}

/// Replies with `OK`, after which the connection carries a coordinator's pings.
pub fn manage(cx: &mut Control, mut args: Args) -> Result {
    cx.check_link_versions(&mut args, "coordinator")?;
    cx.require_log()?;
    cx.client.becomes = Some(LinkKind::Coordinator);
    cx.client.closing = true;
    cx.reply.ok();
    Ok(())
}
