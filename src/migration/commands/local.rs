//! `RUVIO MOVESLOTS` starts a migration between two shards of a server, or reports on the latest one.

use super::refusal::refusal;
use crate::cluster::MigrationState;
use crate::commands::{Args, Result};
use crate::resp::{excerpt, parse_i64};
use crate::shard::Control;

pub fn moveslots(cx: &mut Control, mut args: Args) -> Result {
    if args.len() == 1 && args.keyword("STATUS") {
        write_status(cx);
        return Ok(());
    }
    let refuse = |reason: String| Err(refusal(reason));
    if args.len() != 2 {
        return refuse("RUVIO MOVESLOTS takes STATUS, or <first>-<last> <shard>".into());
    }
    if !cx.may_wait {
        return refuse("slots cannot be moved from inside a transaction".into());
    }
    if cx.shard.config().cluster_group.is_some() {
        return refuse("in a cluster, slots are moved by COORDINATOR MOVE".into());
    }
    let range = excerpt(args.bytes()?);
    let target_word = args.bytes()?;
    let Ok(slots) = range.parse() else {
        return refuse(format!(
            "invalid slot range '{range}': expected <first>-<last>, in order and from 0 to 16383"
        ));
    };
    let shards = cx.shard.config().shards;
    let target = parse_i64(target_word).and_then(|shard| usize::try_from(shard).ok());
    let Some(target) = target.filter(|shard| *shard < shards) else {
        let shown = excerpt(target_word);
        let last = shards - 1;
        return refuse(format!(
            "there is no shard '{shown}': this server's are 0 to {last}"
        ));
    };
    let server = cx.shard.server();
    let now_ms = cx.shard.context.elapsed_ms();
    server
        .migrations
        .request_local(&server.ownership, slots, target, now_ms)
        .map_err(refusal)?;
    cx.reply.ok();
    Ok(())
}

fn write_status(cx: &mut Control) {
    let Some(status) = cx.shard.server().migrations.status() else {
        cx.reply.map(1);
        cx.reply.bulk("state");
        cx.reply.bulk("none");
        return;
    };
    let state = match status.state {
        MigrationState::Copying => "copying",
        MigrationState::Cleaning => "cleaning",
        MigrationState::Done => "done",
        MigrationState::Cancelling => "cancelling",
        MigrationState::Cancelled => "cancelled",
    };
    let elapsed_ms = status.ended_ms.unwrap_or(cx.shard.context.elapsed_ms()) - status.started_ms;
    let mut pairs = vec![
        ("state", state.into()),
        ("first", status.slots.first.to_string()),
        ("last", status.slots.last.to_string()),
        ("from", status.source_shard.to_string()),
        ("to", status.target_shard.to_string()),
        ("keys", status.keys.to_string()),
        ("rounds", status.rounds.to_string()),
        ("elapsed_ms", elapsed_ms.to_string()),
    ];
    if let Some(micros) = status.freeze_micros {
        pairs.push(("freeze_ms", format!("{:.3}", micros as f64 / 1000.0)));
    }
    if let Some((_, route)) = status.coordinated {
        pairs.push(("group", route.target.group));
    }
    if let Some(error) = status.error {
        pairs.push(("error", error));
    }
    cx.reply.map(pairs.len());
    for (name, value) in pairs {
        cx.reply.bulk(name);
        cx.reply.bulk(value);
    }
}
