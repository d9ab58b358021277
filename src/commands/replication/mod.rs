//! Following another server, waiting for replicas, and what replicas and coordinators ask.

mod member;
mod waits;

pub use self::member::{assign, check_versions, follow, from_json, renew, reply_json, report};
pub use self::waits::{client_durability, timeout_ms, waitaof};
use super::{Args, Command, CommandError, Control, Flags, Result, Scope, Wait};
use crate::cluster::{ReplicaStatus, RoleChange};
use crate::config::{Durability, Endpoint};
use crate::resp::excerpt;

/// What is served while the data is incomplete, by the name of a command or its container.
pub const WHILE_LOADING: &[&str] = &[
    "acl",
    "auth",
    "client",
    "cluster",
    "command",
    "config",
    "discard",
    "echo",
    "function",
    "hello",
    "info",
    "monitor",
    "ping",
    "psubscribe",
    "publish",
    "pubsub",
    "punsubscribe",
    "quit",
    "readonly",
    "readwrite",
    "replicaof",
    "reset",
    "role",
    "ruvio|assign",
    "ruvio|map",
    "ruvio|renew",
    "ruvio|report",
    "script",
    "select",
    "shutdown",
    "slaveof",
    "slowlog",
    "spublish",
    "ssubscribe",
    "subscribe",
    "sunsubscribe",
    "time",
    "unsubscribe",
];

/// What a port that is only for replicas serves.
pub const FOR_REPLICAS: &[&str] = &["auth", "client|setname", "ping", "quit", "ruvio|follow"];

pub static COMMANDS: &[Command] = &[
    Command::control("replicaof", -3, replicaof)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Makes the server follow another, or with NO ONE promotes it."),
    Command::control("slaveof", -3, replicaof)
        .with(Flags::ADMIN.union(Flags::NO_MULTI))
        .about("Does what REPLICAOF does."),
    Command::control("role", 1, role)
        .fast()
        .filed_under(&["admin", "dangerous"])
        .about("Returns the shard's role, position and replicas or primary."),
    Command::control("wait", 3, waits::wait)
        .on(Scope::Server)
        .filed_under(&["blocking", "connection"])
        .about("Waits until replicas have this connection's writes on disk."),
    Command::control("readonly", 1, accept)
        .fast()
        .filed_under(&["connection"])
        .about("Is accepted for cluster clients. Replicas serve reads without it too."),
    Command::control("readwrite", 1, accept)
        .fast()
        .filed_under(&["connection"])
        .about("Is accepted for cluster clients, and changes nothing."),
];

fn accept(cx: &mut Control, _: Args) -> Result {
    cx.reply.ok();
    Ok(())
}

fn require_log(cx: &Control) -> Result {
    match cx.host.config().durability {
        Durability::Memory => Err(CommandError::fixed(
            "ERR replication needs a write-ahead log, and durability is memory",
        )),
        _ => Ok(()),
    }
}

/// Gives the order, and says whether it has been carried out. If not, the command must wait.
fn await_order(cx: &mut Control, order: RoleChange) -> Result<bool> {
    let receipt = match (cx.client.waiting.take(), cx.client.receipt.take()) {
        (Some(Wait::Order), Some(receipt)) => receipt,
        _ => cx.host.order_role(order)?,
    };
    match receipt.get() {
        Some(Ok(())) => Ok(true),
        Some(Err(reason)) => Err(CommandError::new(format!("ERR {reason}"))),
        None => {
            (cx.client.waiting, cx.client.receipt) = (Some(Wait::Order), Some(receipt));
            Ok(false)
        }
    }
}

fn replicaof(cx: &mut Control, mut args: Args) -> Result {
    require_log(cx)?;
    let (host, port) = (args.bytes()?, args.bytes()?);
    let order = if host.eq_ignore_ascii_case(b"no") && port.eq_ignore_ascii_case(b"one") {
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
    if await_order(cx, order)? {
        cx.reply.ok();
    }
    Ok(())
}

fn role(cx: &mut Control, _: Args) -> Result {
    let (status, replication) = (cx.host.status(), cx.host.replication());
    let (reply, standing) = (&mut *cx.reply, &replication.role_state);
    if standing.role.takes_writes() {
        reply.array(3);
        reply.bulk("master");
        reply.integer(status.last_sequence as i64);
        reply.array(replication.replicas.len());
        for ReplicaStatus {
            address, confirmed, ..
        } in &replication.replicas
        {
            reply.array(3);
            reply.bulk(&address.host);
            reply.bulk(address.port.to_string());
            reply.bulk(confirmed.to_string());
        }
        return Ok(());
    }
    // A replaced primary must not look like one to clients that search for the primary.
    let primary = standing.primary().map(|it| it.for_shard(status.shard));
    reply.array(5);
    reply.bulk("slave");
    reply.bulk(primary.as_ref().map_or("?", |it| &it.host));
    reply.integer(primary.map_or(0, |it| it.port.into()));
    reply.bulk(if standing.is_link_up {
        "connected"
    } else {
        "connect"
    });
    reply.integer(status.last_sequence as i64);
    Ok(())
}
