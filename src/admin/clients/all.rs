//! These subcommands of `CLIENT` list, close, pause and unblock the server's connections.

use std::collections::HashSet;

use crate::commands::{Args, CommandError, Result};
use crate::replication::parse_timeout_ms;
use crate::resp::{excerpt, parse_i64};
use crate::shard::{ClientInfo, ClientType, Control, Pause};

/// Returns an up-to-date summary of the calling client. The registry's summary dates from before
/// the client's current requests.
fn own_info(cx: &Control) -> ClientInfo {
    let id = cx.client.id;
    let registered = cx.shard.server().registry_of(id).get(id);
    let mut client = registered.unwrap_or_else(|| ClientInfo::of(cx.client));
    let now_ms = cx.shard.context.clock().now_ms();
    client.update(cx.client, cx.reply.is_resp3(), now_ms);
    client.is_blocked = false;
    client
}

fn all_clients(cx: &Control) -> Vec<ClientInfo> {
    let mut clients = cx.shard.server().all_clients();
    if let Some(own) = clients.iter_mut().find(|client| client.id == cx.client.id) {
        *own = own_info(cx);
    }
    clients
}

pub fn info(cx: &mut Control, _: Args) -> Result {
    let line = cx.shard.context.describe_client(&own_info(cx));
    cx.reply.text(&(line + "\n"));
    Ok(())
}

pub fn list(cx: &mut Control, mut args: Args) -> Result {
    let mut clients = all_clients(cx);
    if args.len() == 2 && args.keyword("TYPE") {
        let wanted = parse_type(&mut args)?;
        clients.retain(|client| client.client_type(&cx.shard.server().broker) == wanted);
    } else if args.len() >= 2 && args.keyword("ID") {
        let invalid = || CommandError::fixed("ERR Invalid client ID");
        let ids = args
            .by_ref()
            .map(|word| parse_i64(word).ok_or_else(invalid));
        let ids: HashSet<_> = ids.collect::<Result<_>>()?;
        clients.retain(|client| ids.contains(&(client.id as i64)));
    }
    args.finish()?;
    let mut text = String::new();
    for client in clients {
        text = text + &cx.shard.context.describe_client(&client) + "\n";
        if !cx.reply.has_room(text.len()) {
            break;
        }
    }
    cx.reply.text(&text);
    Ok(())
}

fn parse_type(args: &mut Args) -> Result<ClientType> {
    let types = [
        ("NORMAL", ClientType::Normal),
        ("REPLICA", ClientType::Replica),
        ("SLAVE", ClientType::Replica),
        ("MASTER", ClientType::Master),
        ("PUBSUB", ClientType::PubSub),
    ];
    args.one_of(&types).ok_or_else(|| {
        let name = excerpt(args.next().unwrap_or_default());
        CommandError::new(format!("ERR Unknown client type '{name}'"))
    })
}

pub fn kill(cx: &mut Control, mut args: Args) -> Result {
    let mut clients = all_clients(cx);
    // Redis's old form is `CLIENT KILL <address>`.
    let is_old_form = args.len() == 1;
    let mut skips_self = !is_old_form;
    if !is_old_form && !args.len().is_multiple_of(2) {
        return Err(CommandError::SYNTAX);
    }
    while !args.is_empty() {
        if is_old_form || args.keyword("ADDR") {
            let address = args.bytes()?;
            clients.retain(|client| client.address.to_string().as_bytes() == address);
        } else if args.keyword("LADDR") {
            let address = args.bytes()?;
            clients.retain(|client| client.local_address.to_string().as_bytes() == address);
        } else if args.keyword("ID") {
            let id = args.at_least(
                1,
                CommandError::fixed("ERR client-id should be greater than 0"),
            )?;
            clients.retain(|client| client.id == id as u64);
        } else if args.keyword("TYPE") {
            let wanted = parse_type(&mut args)?;
            clients.retain(|client| client.client_type(&cx.shard.server().broker) == wanted);
        } else if args.keyword("USER") {
            let name = args.bytes()?;
            let missing = || CommandError::new(format!("ERR No such user '{}'", excerpt(name)));
            let user = cx.shard.context.users().id_of(name).ok_or_else(missing)?;
            clients.retain(|client| client.user == user);
        } else if args.keyword("MAXAGE") {
            let age = args.at_least(
                1,
                CommandError::fixed("ERR maxage should be greater than 0"),
            )?;
            let now_ms = cx.shard.context.clock().now_ms();
            clients.retain(|client| {
                now_ms.saturating_sub(client.connected_at_ms) / 1000 >= age as u64
            });
        } else if args.keyword("SKIPME") {
            let choice = args.one_of(&[("YES", true), ("NO", false)]);
            skips_self = choice.ok_or(CommandError::SYNTAX)?;
        } else {
            return Err(CommandError::SYNTAX);
        }
    }
    clients.retain(|client| !skips_self || client.id != cx.client.id);
    for client in &clients {
        if client.id == cx.client.id {
            cx.client.closing = true;
        } else {
            let registry = cx.shard.server().registry_of(client.id);
            registry.disconnect(client.id);
        }
    }
    match (is_old_form, clients.len()) {
        (true, 0) => return Err(CommandError::fixed("ERR No such client")),
        (true, _) => cx.reply.ok(),
        (false, count) => cx.reply.count(count),
    }
    Ok(())
}

pub fn pause(cx: &mut Control, mut args: Args) -> Result {
    let ms = parse_timeout_ms(&mut args)?;
    let holds_reads = args.optional_count(|args| {
        let mode = args.one_of(&[("WRITE", false), ("ALL", true)]);
        mode.ok_or(CommandError::fixed(
            "ERR CLIENT PAUSE mode must be WRITE or ALL",
        ))
    })?;
    let pause = Pause {
        until_ms: cx.shard.context.elapsed_ms() + ms,
        holds_reads: holds_reads.unwrap_or(true),
    };
    cx.shard.sessions.extend_pause(pause);
    cx.reply.ok();
    Ok(())
}

pub fn unpause(cx: &mut Control, _: Args) -> Result {
    cx.shard.sessions.unpause();
    cx.reply.ok();
    Ok(())
}

pub fn unblock(cx: &mut Control, mut args: Args) -> Result {
    let id = args.i64()?;
    let is_error = args.optional_count(|args| {
        let is_error = args.one_of(&[("TIMEOUT", false), ("ERROR", true)]);
        is_error.ok_or(CommandError::fixed(
            "ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR",
        ))
    })?;
    let text = "UNBLOCKED client unblocked via CLIENT UNBLOCK";
    let error = (is_error == Some(true)).then_some(CommandError::fixed(text));
    let blocked = &mut cx.shard.observers.blocked;
    let was_waiting = blocked.unblock(id.cast_unsigned(), error.as_ref());
    cx.reply.flag(was_waiting);
    Ok(())
}
