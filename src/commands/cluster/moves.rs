//! `RUVIO MOVESLOTS`: ordering a move, and asking how it goes.

use crate::commands::{Args, CommandError, Control, Result, excerpt};
use crate::config::Route;
use crate::resp::parse_i64;
use crate::routing::SlotRange;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveState {
    Copying,
    Cleaning,
    Done,
    Cancelling,
    Cancelled,
}

#[derive(Clone, Debug)]
pub struct MoveStatus {
    pub state: MoveState,
    pub slots: SlotRange,
    pub from: usize,
    pub to: usize,
    pub keys: usize,
    pub rounds: u64,
    /// On the clock that never jumps.
    pub started_ms: u64,
    pub ended_ms: Option<u64>,
    pub freeze_micros: Option<u64>,
    pub error: Option<String>,
    /// With its id, if coordinators have ordered it.
    pub transfer: Option<(u64, Route)>,
    /// Whether they can commit it.
    pub is_ready: bool,
}

impl MoveStatus {
    pub fn new(slots: SlotRange, from: usize, to: usize, now_ms: u64) -> Self {
        Self {
            state: MoveState::Copying,
            slots,
            from,
            to,
            keys: 0,
            rounds: 0,
            started_ms: now_ms,
            ended_ms: None,
            freeze_micros: None,
            error: None,
            transfer: None,
            is_ready: false,
        }
    }
}

pub fn moveslots(cx: &mut Control, mut args: Args) -> Result {
    if args.len() == 1 && args.keyword("STATUS") {
        write_status(cx);
        return Ok(());
    }
    let refuse = |reason: String| Err(CommandError::new(format!("ERR {reason}")));
    if args.len() != 2 {
        return refuse("RUVIO MOVESLOTS takes STATUS, or <first>-<last> <shard>".into());
    }
    if !cx.may_wait {
        return refuse("slots cannot be moved from inside a transaction".into());
    }
    if cx.host.config().cluster_group.is_some() {
        return refuse("in a cluster, slots are moved by COORDINATOR MOVE".into());
    }
    let (range, target) = (excerpt(args.bytes()?), args.bytes()?);
    let Ok(slots) = range.parse() else {
        return refuse(format!(
            "invalid slot range '{range}': expected <first>-<last>, in order and from 0 to 16383"
        ));
    };
    let shards = cx.host.config().shards;
    let to = parse_i64(target).and_then(|shard| usize::try_from(shard).ok());
    let Some(to) = to.filter(|shard| *shard < shards) else {
        let (target, last) = (excerpt(target), shards - 1);
        return refuse(format!(
            "there is no shard '{target}': this server's are 0 to {last}"
        ));
    };
    cx.host.order_move(slots, to).or_else(refuse)?;
    cx.reply.ok();
    Ok(())
}

fn write_status(cx: &mut Control) {
    let Some(status) = cx.host.move_status() else {
        cx.reply.map(1);
        cx.reply.bulk("state");
        return cx.reply.bulk("none");
    };
    let state = match status.state {
        MoveState::Copying => "copying",
        MoveState::Cleaning => "cleaning",
        MoveState::Done => "done",
        MoveState::Cancelling => "cancelling",
        MoveState::Cancelled => "cancelled",
    };
    let elapsed_ms = status.ended_ms.unwrap_or(cx.host.elapsed_ms()) - status.started_ms;
    let mut pairs = vec![
        ("state", state.into()),
        ("first", status.slots.first.to_string()),
        ("last", status.slots.last.to_string()),
        ("from", status.from.to_string()),
        ("to", status.to.to_string()),
        ("keys", status.keys.to_string()),
        ("rounds", status.rounds.to_string()),
        ("elapsed_ms", elapsed_ms.to_string()),
    ];
    let as_ms = |micros| format!("{:.3}", micros as f64 / 1000.0);
    pairs.extend(
        status
            .freeze_micros
            .map(|micros| ("freeze_ms", as_ms(micros))),
    );
    pairs.extend(status.transfer.map(|(_, route)| ("group", route.to.group)));
    pairs.extend(status.error.map(|error| ("error", error)));
    cx.reply.map(pairs.len());
    for (name, value) in pairs {
        cx.reply.bulk(name);
        cx.reply.bulk(value);
    }
}
