//! The commands that only replicas and coordinators send.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{await_order, require_log};
use crate::cluster::{LINK_VERSION, LeaseGrant, Role, RoleChange};
use crate::commands::{Args, CommandError, Control, LinkKind, Result};
use crate::log::metadata::FORMAT_VERSION;

/// Takes the first two arguments of a command that opens a link.
pub fn check_versions(cx: &Control, args: &mut Args, caller: &str) -> Result {
    require_log(cx)?;
    let (link, format) = (args.i64()?, args.i64()?);
    if (link, format) != (LINK_VERSION.into(), FORMAT_VERSION.into()) {
        return Err(CommandError::new(format!(
            "ERR the {caller} has link version {link} and format version {format}, and this \
             server {LINK_VERSION} and {FORMAT_VERSION}. Run the same release on both"
        )));
    }
    Ok(())
}

/// After its `OK` the connection is a replication link.
pub fn follow(cx: &mut Control, mut args: Args) -> Result {
    check_versions(cx, &mut args, "replica")?;
    // Before it turns replication on.
    let (theirs, ours) = (args.i64()?, cx.host.config().shards);
    if theirs != ours as i64 {
        let text = format!("ERR the replica has {theirs} shards, and its primary {ours}");
        return Err(CommandError::new(text));
    }
    if !cx.host.has_room_for_a_follower() {
        return Err(CommandError::fixed("ERR max number of clients reached"));
    }
    let is_off = cx.host.replication().role_state.role == Role::Off;
    if (is_off || cx.client.waiting.is_some()) && !await_order(cx, RoleChange::ServeReplicas)? {
        return Ok(());
    }
    (cx.client.becomes, cx.client.closing) = (Some(LinkKind::Replication), true);
    cx.reply.ok();
    Ok(())
}

pub fn report(cx: &mut Control, _: Args) -> Result {
    require_log(cx)?;
    reply_json(cx, &cx.host.report());
    Ok(())
}

/// It does not wait. The next reports show what has become of it.
pub fn assign(cx: &mut Control, args: Args) -> Result {
    require_log(cx)?;
    cx.host.order_role(RoleChange::Assign(from_json(args)?))?;
    cx.reply.ok();
    Ok(())
}

pub fn renew(cx: &mut Control, args: Args) -> Result {
    let grant: LeaseGrant = from_json(args)?;
    let is_taken = cx.host.take_grant(&grant);
    cx.reply.flag(is_taken);
    Ok(())
}

pub fn from_json<T: DeserializeOwned>(mut args: Args) -> Result<T> {
    serde_json::from_slice(args.bytes()?)
        .map_err(|error| CommandError::new(format!("ERR the argument is not valid: {error}")))
}

pub fn reply_json(cx: &mut Control, value: &impl Serialize) {
    (cx.reply).bulk(serde_json::to_vec(value).expect("it has only text for keys"));
}
