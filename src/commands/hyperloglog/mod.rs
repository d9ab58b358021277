//! HyperLogLog. A sketch is a plain string in Redis's layout, so it can be moved either way.

mod dense;
mod estimate;
mod patch;
mod sketch;
mod sparse;

use std::borrow::Cow;

use super::keys::check_repeats;
use super::{Args, Command, Keys, Result, Rights, Txn};
use sketch::{Form, Sketch};

const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
/// The bits of a hash that are left to give a rank.
const RANK_BITS: u32 = 64 - INDEX_BITS;

/// For each register, the highest rank that it has met.
type Ranks = [u8; REGISTERS];

#[derive(Clone, Copy)]
struct Register {
    index: u16,
    rank: u8,
}

impl Register {
    /// Where an element goes, and how rare its hash is.
    fn of(element: &[u8]) -> Self {
        let hash = murmur2::murmur64a(element, 0xadc8_3b19);
        Self {
            index: (hash % REGISTERS as u64) as u16,
            rank: (hash >> INDEX_BITS).trailing_zeros().min(RANK_BITS) as u8 + 1,
        }
    }
}

pub static COMMANDS: &[Command] = &[
    Command::grow("pfadd", -2, Keys::FIRST, pfadd)
        .fast()
        .blind()
        .about("Adds elements to a HyperLogLog."),
    Command::read("pfcount", -2, Keys::ALL, pfcount)
        .about("Estimates the number of distinct elements in HyperLogLogs."),
    Command::grow("pfmerge", -2, Keys::ALL, pfmerge)
        .needs(Rights::all(), Rights::READ)
        .about("Adds the elements of other HyperLogLogs to one."),
];

fn lookup<'k>(tx: &mut Txn<'k>, key: &[u8]) -> Result<Option<Sketch<'k>>> {
    tx.string(key)?.map(Sketch::parse).transpose()
}

fn pfadd(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let stored = lookup(tx, key)?;
    let sketch = stored.unwrap_or(Sketch::EMPTY);
    let (offers, mut is_changed) = (args.map(Register::of), stored.is_none());
    let new = match sketch.form() {
        Form::Dense => {
            let mut body = Cow::from(sketch.body());
            offers.for_each(|offer| is_changed |= dense::raise(&mut body, offer));
            is_changed.then(|| sketch.with_body(Form::Dense, &body))
        }
        Form::Sparse => {
            let mut used = sparse::decode(sketch.body())?;
            offers.for_each(|offer| is_changed |= sparse::raise(&mut used, offer));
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
        sketch.with_body(Form::Dense, &dense::pack(&ranks))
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

/// Also says whether any of the sketches is dense.
fn union(tx: &mut Txn, keys: Args) -> Result<(Ranks, bool)> {
    check_repeats(tx, &keys)?;
    let (mut ranks, mut has_dense) = ([0; REGISTERS], false);
    for key in keys {
        if let Some(sketch) = lookup(tx, key)? {
            sketch.merge_into(&mut ranks)?;
            has_dense |= sketch.form() == Form::Dense;
        }
    }
    Ok((ranks, has_dense))
}
