//! `REPLICAOF` changes the server's role, and `ROLE` describes it.

use std::collections::BTreeMap;

use crate::cluster::{RoleChange, RoleChangeOutcome};
use crate::commands::{Args, CommandError, Result};
use crate::config::Endpoint;
use crate::resp::excerpt;
use crate::resp::{Reply, ReplyReader, Request};
use crate::shard::{Control, Wait};

/// Passes a change of role to the supervisor, and returns the cell in which its outcome will appear.
fn request_role_change(cx: &Control, change: RoleChange) -> Result<RoleChangeOutcome> {
    let outcome = cx.shard.server().role_changes.push(change);
    outcome.ok_or(CommandError::fixed(
        "ERR too many changes of role are waiting",
    ))
}

pub fn readonly(cx: &mut Control, _: Args) -> Result {
    cx.client.reads_from_replicas = true;
    cx.reply.ok();
    Ok(())
}

pub fn readwrite(cx: &mut Control, _: Args) -> Result {
    cx.client.reads_from_replicas = false;
    cx.reply.ok();
    Ok(())
}

/// Requests a change of role, and returns whether it has been carried out. If not, the command must
/// return without a reply, and is run again later.
pub fn await_role_change(cx: &mut Control, change: RoleChange) -> Result<bool> {
    let outcome = match (cx.client.waiting.take(), cx.client.role_change.take()) {
        (Some(Wait::RoleChange), Some(outcome)) => outcome,
        _ => request_role_change(cx, change)?,
    };
    match outcome.get() {
        Some(Ok(())) => Ok(true),
        Some(Err(reason)) => Err(CommandError::new(format!("ERR {reason}"))),
        None => {
            cx.client.waiting = Some(Wait::RoleChange);
            cx.client.role_change = Some(outcome);
            Ok(false)
        }
    }
}

pub fn replicaof(cx: &mut Control, mut args: Args) -> Result {
    cx.require_log()?;
    let (host, port) = (args.bytes()?, args.bytes()?);
    let change = if host.eq_ignore_ascii_case(b"no") && port.eq_ignore_ascii_case(b"one") {
        let is_forced = args.keyword("FORCE");
        RoleChange::Promote { is_forced }
    } else {
        let text = |word| str::from_utf8(word).unwrap_or_default();
        let primary = Endpoint::new(text(host), text(port)).ok_or_else(|| {
            let (host, port) = (excerpt(host), excerpt(port));
            CommandError::new(format!(
                "ERR '{host}' and '{port}' are not a host and a port"
            ))
        })?;
        let yields = args.keyword("YIELD");
        RoleChange::Follow { primary, yields }
    };
    args.finish()?;
    if await_role_change(cx, change)? {
        // The client has given the order, and so knows what the server now is.
        cx.client.expects_primary = false;
        cx.reply.ok();
    }
    Ok(())
}

pub fn role(cx: &mut Control, _: Args) -> Result {
    let replication = cx.shard.role.status(&cx.shard.context);
    let last_sequence = cx.shard.log().last_sequence();
    let role_state = &replication.role_state;
    if role_state.role.takes_writes() {
        let replicas = replication.replicas.iter();
        let addresses = Vec::from_iter(replicas.map(|replica| cx.peer_address(&replica.address)));
        let reply = &mut *cx.reply;
        reply.array(3);
        reply.bulk("master");
        reply.integer(last_sequence as i64);
        reply.array(replication.replicas.len());
        for (replica, address) in replication.replicas.iter().zip(addresses) {
            reply.array(3);
            reply.bulk(&address.host);
            reply.bulk(address.port.to_string());
            reply.bulk(replica.confirmed.to_string());
        }
        return Ok(());
    }
    // A primary that has been replaced reports itself as a replica, so that clients that search for
    // the primary pass it over.
    let primary = role_state.primary().map(|server| cx.peer_address(server));
    let reply = &mut *cx.reply;
    reply.array(5);
    reply.bulk("slave");
    reply.bulk(primary.as_ref().map_or("?", |address| &address.host));
    reply.integer(primary.map_or(0, |address| address.port.into()));
    reply.bulk(if role_state.is_link_up {
        "connected"
    } else {
        "connect"
    });
    reply.integer(last_sequence as i64);
    Ok(())
}

/// Adds up the offsets in the shards' replies to `ROLE`. A replica is listed once it follows all
/// shards. While the role changes the shards differ, and the server counts as a replica.
pub fn merge(_: Request, replies: &[&[u8]], out: &mut Reply) {
    let mut offset = 0;
    let mut as_replica = None;
    let mut replicas = BTreeMap::<_, Vec<u64>>::new();
    for reply in replies {
        let mut reader = ReplyReader::new(reply);
        reader.count();
        if reader.text() == "slave" {
            as_replica = Some((reader.text(), reader.count(), reader.text()));
            offset += reader.count();
            continue;
        }
        offset += reader.count();
        for _ in 0..reader.count() {
            reader.count();
            let confirmed = replicas.entry((reader.text(), reader.text())).or_default();
            confirmed.extend(reader.text().parse::<u64>());
        }
    }
    if let Some((host, port, link_state)) = as_replica {
        out.array(5);
        out.bulk("slave");
        out.bulk(host);
        out.count(port as usize);
        out.bulk(link_state);
        return out.count(offset as usize);
    }
    replicas.retain(|_, confirmed| confirmed.len() == replies.len());
    out.array(3);
    out.bulk("master");
    out.count(offset as usize);
    out.array(replicas.len());
    for ((host, port), confirmed) in replicas {
        out.bulks([host, port, &confirmed.iter().sum::<u64>().to_string()]);
    }
}
