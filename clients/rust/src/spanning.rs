//! A command that spans shards is split into one part for each port, and the replies are joined.

use redis::{Cmd, RedisResult, Value, cmd, from_redis_value, parse_redis_value};

use crate::error::{coded, cross_slot};
use crate::keys::{Words, hash_slot};
use crate::settings::Address;
use crate::topology::Topology;

/// The low bits of a scan's cursor hold the index of a port, and the rest hold that port's cursor.
const PORT_BITS: u32 = 12;

/// A part is a command that goes to one port.
pub struct Part {
    pub command: Cmd,
    pub slot: Option<u16>,
    /// If set, the part goes to this address and not to the slot's owner.
    pub address: Option<Address>,
}

/// A join combines the replies to a command's parts into one reply.
pub enum Join {
    /// Numbers are added and lists are concatenated. For any other type, the first reply is used.
    Merge,
    /// Each part's values go to the listed indexes of the reply.
    Interleave(Vec<Vec<usize>>),
    Scan {
        port: u64,
        ports: u64,
    },
}

/// Returns the slot that all keys share, or `None` if there are no keys. Fails if slots differ.
pub fn only_slot(slots: &[u16]) -> RedisResult<Option<u16>> {
    if slots.iter().all(|slot| *slot == slots[0]) {
        Ok(slots.first().copied())
    } else {
        Err(cross_slot())
    }
}

/// Refuses a command that would change a connection that other callers share.
pub fn check_shareable(words: &Words) -> RedisResult<()> {
    let name = words.name.as_str();
    let has_state = match name {
        "watch" | "multi" | "select" | "auth" | "hello" | "reset" | "monitor" => true,
        "subscribe" | "psubscribe" | "ssubscribe" => true,
        "client" => matches!(&*words.text(1), "durability" | "reply"),
        "changes" => words.text(1) == "subscribe",
        _ => false,
    };
    if has_state {
        Err(coded(
            "ERR",
            format_args!("'{name}' needs a dedicated connection"),
        ))
    } else {
        Ok(())
    }
}

pub async fn split_by_port(
    topology: &Topology,
    command: &Cmd,
    is_alone: bool,
) -> RedisResult<(Vec<Part>, Join)> {
    let words = Words::of(command);
    check_shareable(&words)?;
    let whole = |slot, address| Part {
        command: command.clone(),
        slot,
        address,
    };
    if !topology.is_sharded {
        return Ok((vec![whole(None, None)], Join::Merge));
    }
    let slot = only_slot(&topology.commands.slots(&words));
    match words.name.as_str() {
        "mset" if slot.is_err() && words.all.len() % 2 == 1 => Ok(split(&words, 2)),
        "mget" | "del" | "exists" | "unlink" | "touch" if slot.is_err() => Ok(split(&words, 1)),
        "scan" => scan(topology, command),
        // A flush sent to one port could run after a later write to another port, and erase it.
        "flushall" | "flushdb" | "dbsize" if !is_alone => Err(coded(
            "CROSSSLOT",
            format_args!("{} cannot be pipelined", words.name),
        )),
        _ if goes_everywhere(&words) => {
            topology.refresh().await?;
            let layout = topology.layout();
            let parts = layout
                .shards
                .iter()
                .map(|shard| whole(None, Some(shard.primary.clone())));
            Ok((parts.collect(), Join::Merge))
        }
        _ => Ok((vec![whole(slot?, None)], Join::Merge)),
    }
}

fn goes_everywhere(words: &Words) -> bool {
    match words.name.as_str() {
        "dbsize" | "keys" | "flushall" | "flushdb" => true,
        "script" | "function" => matches!(&*words.text(1), "load" | "flush" | "delete" | "restore"),
        _ => false,
    }
}

fn split(words: &Words, step: usize) -> (Vec<Part>, Join) {
    let mut by_slot = std::collections::BTreeMap::<u16, (Cmd, Vec<usize>)>::new();
    for (place, chunk) in words.all[1..].chunks(step).enumerate() {
        let entry = by_slot.entry(hash_slot(chunk[0]));
        let (command, places) = entry.or_insert_with(|| (cmd(&words.name), Vec::new()));
        command.arg(chunk);
        places.push(place);
    }
    let part = |(slot, (command, places))| {
        (
            Part {
                command,
                slot: Some(slot),
                address: None,
            },
            places,
        )
    };
    let (parts, places) = by_slot.into_iter().map(part).unzip();
    (
        parts,
        if words.name == "mget" {
            Join::Interleave(places)
        } else {
            Join::Merge
        },
    )
}

fn scan(topology: &Topology, command: &Cmd) -> RedisResult<(Vec<Part>, Join)> {
    // Only the packed command shows the cursor that redis-rs's iterators fill in.
    let words: Vec<Vec<u8>> = from_redis_value(parse_redis_value(&command.get_packed_command())?)?;
    let invalid = || coded("ERR", "invalid cursor");
    let cursor = words
        .get(1)
        .and_then(|word| str::from_utf8(word).ok()?.parse::<u64>().ok());
    let cursor = cursor.ok_or_else(invalid)?;
    let port = cursor % (1 << PORT_BITS);
    let layout = topology.layout();
    let address = layout
        .shards
        .get(port as usize)
        .ok_or_else(invalid)?
        .primary
        .clone();
    let command = cmd("SCAN").arg(cursor >> PORT_BITS).arg(&words[2..]).take();
    let part = Part {
        command,
        slot: None,
        address: Some(address),
    };
    Ok((
        vec![part],
        Join::Scan {
            port,
            ports: layout.shards.len() as u64,
        },
    ))
}

impl Join {
    pub fn apply(self, mut replies: Vec<Value>) -> RedisResult<Value> {
        if let Some(failed) = replies
            .iter()
            .position(|reply| matches!(reply, Value::ServerError(_)))
        {
            return Ok(replies.swap_remove(failed));
        }
        Ok(match self {
            Self::Merge => replies.into_iter().reduce(merge).unwrap_or(Value::Nil),
            Self::Interleave(places) => {
                let mut values = vec![Value::Nil; places.iter().map(Vec::len).sum()];
                for (places, reply) in places.into_iter().zip(replies) {
                    let found: Vec<Value> = from_redis_value(reply)?;
                    for (at, value) in places.into_iter().zip(found) {
                        values[at] = value;
                    }
                }
                Value::Array(values)
            }
            Self::Scan { port, ports } => {
                let (within, keys): (u64, Value) = from_redis_value(replies.remove(0))?;
                let next = if within == 0 {
                    (port + 1) % ports
                } else {
                    within << PORT_BITS | port
                };
                Value::Array(vec![Value::BulkString(next.to_string().into()), keys])
            }
        })
    }
}

fn merge(first: Value, second: Value) -> Value {
    match (first, second) {
        (Value::Int(first), Value::Int(second)) => Value::Int(first + second),
        (Value::Array(mut first), Value::Array(second)) => {
            first.extend(second);
            Value::Array(first)
        }
        (first, _) => first,
    }
}
