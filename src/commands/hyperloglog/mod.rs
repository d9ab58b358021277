//! The `PF*` commands estimate the number of distinct elements with HyperLogLog. A sketch is a
//! plain string in Redis's layout, so it can be copied to and from Redis.

mod dense;
mod estimate;
mod patch;
mod register;
mod sketch;
mod sparse;

use std::borrow::Cow;

use super::keys::check_repeats;
use super::{Args, Command, Keys, KeyspaceEvent, Result, Rights, Txn};
use register::{REGISTERS, Ranks, Register};
use sketch::{Sketch, SketchEncoding};

pub static COMMANDS: &[Command] = &[
    Command::grow("pfadd", -2, Keys::FIRST, pfadd)
        .fast()
        .blind()
        .edit_event(KeyspaceEvent::string("pfadd"))
        .about("Adds elements to a HyperLogLog."),
    Command::read("pfcount", -2, Keys::ALL, pfcount)
        .about("Estimates the number of distinct elements in HyperLogLogs."),
    Command::grow("pfmerge", -2, Keys::ALL, pfmerge)
        .needs(Rights::all(), Rights::READ)
        .edit_event(KeyspaceEvent::string("pfadd"))
        .about("Adds the elements of other HyperLogLogs to one."),
];

fn lookup<'k>(tx: &mut Txn<'k>, key: &[u8]) -> Result<Option<Sketch<'k>>> {
    tx.string(key)?.map(Sketch::parse).transpose()
}

fn pfadd(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let stored = lookup(tx, key)?;
    let sketch = stored.unwrap_or(Sketch::EMPTY);
    let candidates = args.map(Register::of);
    let mut is_changed = stored.is_none();
    let new = match sketch.encoding() {
        SketchEncoding::Dense => {
            let mut body = Cow::from(sketch.body());
            for candidate in candidates {
                is_changed |= dense::raise(&mut body, candidate);
            }
            is_changed.then(|| sketch.with_body(SketchEncoding::Dense, &body))
        }
        SketchEncoding::Sparse => {
            let mut used = sparse::decode(sketch.body())?;
            for candidate in candidates {
                is_changed |= sparse::raise(&mut used, candidate);
            }
            is_changed.then(|| sketch.with_registers(&used))
        }
    };
    if let Some(new) = new {
        patch::write(tx, key, stored.map(Sketch::bytes), &new)?;
    }
    tx.reply.flag(is_changed);
    Ok(())
}

fn pfcount(tx: &mut Txn, mut keys: Args) -> Result {
    let count = match keys.len() {
        1 => lookup(tx, keys.bytes()?)?.map_or(Ok(0), Sketch::count)?,
        _ => estimate::of_ranks(&union(tx, keys)?.0),
    };
    tx.reply.integer(count);
    Ok(())
}

fn pfmerge(tx: &mut Txn, keys: Args) -> Result {
    let key = keys.clone().bytes()?;
    let (ranks, has_dense) = union(tx, keys)?;
    let stored = lookup(tx, key)?;
    let sketch = stored.unwrap_or(Sketch::EMPTY);
    let new = if has_dense {
        sketch.with_body(SketchEncoding::Dense, &dense::pack(&ranks))
    } else {
        let all = (0..)
            .zip(ranks)
            .map(|(index, rank)| Register { index, rank });
        sketch.with_registers(&Vec::from_iter(all.filter(|register| register.rank > 0)))
    };
    patch::write(tx, key, stored.map(Sketch::bytes), &new)?;
    tx.reply.ok();
    Ok(())
}

/// Returns the merged registers of the sketches at `keys`, and whether any of the sketches is
/// dense.
fn union(tx: &mut Txn, keys: Args) -> Result<(Ranks, bool)> {
    check_repeats(tx, &keys)?;
    let mut ranks = [0; REGISTERS];
    let mut has_dense = false;
    for key in keys {
        if let Some(sketch) = lookup(tx, key)? {
            sketch.merge_into(&mut ranks)?;
            has_dense |= sketch.encoding() == SketchEncoding::Dense;
        }
    }
    Ok((ranks, has_dense))
}
