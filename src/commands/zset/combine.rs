//! These commands compute the union, intersection or difference of sorted sets. A plain set may
//! take part, and its members all score 1.

use foldhash::{HashMap, HashSet};

use super::outcome::{reply_members, store_members};
use crate::commands::args::intersection_limit;
use crate::commands::keys::{check_repeats, lookup_cost};
use crate::commands::{Args, CommandError, Result, Txn};
use crate::resp::parse_f64;
use crate::store::Value;
use crate::store::set::Set;
use crate::store::zset::{Scored, Zset, compare};

/// The way in which a command combines its sorted sets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CombineOperation {
    Union,
    Intersection,
    Difference,
}

#[derive(Clone, Copy)]
enum Aggregate {
    Sum,
    Min,
    Max,
}

impl Aggregate {
    /// Adds `score` to `total`. The result is never NaN, even if `score` is.
    fn fold(self, total: f64, score: f64) -> f64 {
        match self {
            Self::Sum => zero_if_nan(total + score),
            Self::Min if score < total => score,
            Self::Max if score > total => score,
            Self::Min | Self::Max => total,
        }
    }
}

/// Infinity times 0, and infinity minus itself, count as 0.
fn zero_if_nan(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

#[derive(Clone, Copy)]
enum Collection<'k> {
    Set(Set<'k>),
    Zset(Zset<'k>),
}

/// One input of a command, with its weight.
struct WeightedInput<'k> {
    collection: Collection<'k>,
    len: usize,
    weight: f64,
}

impl<'k> WeightedInput<'k> {
    fn look_up(tx: &mut Txn<'k>, key: &[u8]) -> Result<Self> {
        let (collection, len) = match tx.value(key).unwrap_or(Value::Zset(Zset::EMPTY)) {
            Value::Set(set) => (Collection::Set(set), set.len()),
            Value::Zset(zset) => (Collection::Zset(zset), zset.len()),
            _ => return Err(CommandError::WRONG_TYPE),
        };
        Ok(Self {
            collection,
            len,
            weight: 1.0,
        })
    }

    fn weighted_members(&self) -> impl Iterator<Item = Scored<'k>> {
        let members = match self.collection {
            Collection::Set(set) => Box::new(set.members().map(|member| (1.0, member))),
            Collection::Zset(zset) => zset.members(),
        };
        members.map(|(score, member)| (zero_if_nan(score * self.weight), member))
    }

    /// Returns a member's score times the weight, which may be NaN. Redis leaves that NaN to the
    /// aggregate, where it turns a whole sum into 0.
    fn weighted_score(&self, member: &[u8]) -> Option<f64> {
        let score = match self.collection {
            Collection::Set(set) => set.contains(member).then_some(1.0),
            Collection::Zset(zset) => zset.score(member),
        };
        score.map(|score| score * self.weight)
    }
}

pub fn show(tx: &mut Txn, args: Args, operation: CombineOperation) -> Result {
    let (members, with_scores) = combine(tx, args, operation, false)?;
    reply_members(tx.reply, members.len(), members, with_scores);
    Ok(())
}

pub fn store(tx: &mut Txn, mut args: Args, operation: CombineOperation) -> Result {
    let destination = args.bytes()?;
    let (members, _) = combine(tx, args, operation, true)?;
    store_members(tx, destination, members);
    Ok(())
}

pub fn zintercard(tx: &mut Txn, mut args: Args) -> Result {
    let mut sources = take_sources(tx, &mut args, "zintercard", "")?;
    let limit = intersection_limit(args)?;
    let common = intersection(&mut sources, Aggregate::Sum);
    tx.reply.count(common.take(limit).count());
    Ok(())
}

/// Takes `numkeys key [key ...]`. For errors, the command's name is `stem` followed by `suffix`.
fn take_sources<'k>(
    tx: &mut Txn<'k>,
    args: &mut Args,
    stem: &str,
    suffix: &str,
) -> Result<Vec<WeightedInput<'k>>> {
    let count = args.i64()?;
    if count < 1 {
        let text = format!("ERR at least 1 input key is needed for '{stem}{suffix}' command");
        return Err(CommandError::new(text));
    }
    let keys = args.split_off(count as usize).ok_or(CommandError::SYNTAX)?;
    check_repeats(tx, &keys)?;
    keys.map(|key| WeightedInput::look_up(tx, key)).collect()
}

/// Returns the resulting members in order, and whether `WITHSCORES` was among the options.
fn combine<'k>(
    tx: &mut Txn<'k>,
    mut args: Args,
    operation: CombineOperation,
    stores: bool,
) -> Result<(Vec<Scored<'k>>, bool)> {
    const AGGREGATES: &[(&str, Aggregate)] = &[
        ("SUM", Aggregate::Sum),
        ("MIN", Aggregate::Min),
        ("MAX", Aggregate::Max),
    ];
    let stem = match operation {
        CombineOperation::Union => "zunion",
        CombineOperation::Intersection => "zinter",
        CombineOperation::Difference => "zdiff",
    };
    let mut sources = take_sources(tx, &mut args, stem, if stores { "store" } else { "" })?;
    let mut aggregate = Aggregate::Sum;
    let mut with_scores = false;
    let merges_scores = operation != CombineOperation::Difference;
    while !args.is_empty() {
        if merges_scores && args.len() > sources.len() && args.keyword("WEIGHTS") {
            for source in &mut sources {
                source.weight = parse_f64(args.bytes()?)
                    .ok_or(CommandError::fixed("ERR weight value is not a float"))?;
            }
        } else if merges_scores && args.keyword("AGGREGATE") {
            aggregate = args.one_of(AGGREGATES).ok_or(CommandError::SYNTAX)?;
        } else if !stores && args.keyword("WITHSCORES") {
            with_scores = true;
        } else {
            return Err(CommandError::SYNTAX);
        }
    }
    let mut members = match operation {
        CombineOperation::Union => union(&mut sources, aggregate),
        CombineOperation::Intersection => intersection(&mut sources, aggregate).collect(),
        CombineOperation::Difference => difference(&sources[0], &sources[1..]),
    };
    members.sort_unstable_by(|a, b| compare(*a, *b));
    Ok((members, with_scores))
}

fn union<'k>(sources: &mut [WeightedInput<'k>], aggregate: Aggregate) -> Vec<Scored<'k>> {
    // Rounding depends on the order of a sum, and Redis starts with the smallest source.
    sources.sort_by_key(|source| source.len);
    let mut totals = HashMap::default();
    totals.reserve(sources.last().map_or(0, |largest| largest.len));
    for (score, member) in sources.iter().flat_map(WeightedInput::weighted_members) {
        totals
            .entry(member)
            .and_modify(|total| *total = aggregate.fold(*total, score))
            .or_insert(score);
    }
    Vec::from_iter(totals.into_iter().map(|(member, total)| (total, member)))
}

fn intersection<'k>(
    sources: &mut [WeightedInput<'k>],
    aggregate: Aggregate,
) -> impl Iterator<Item = Scored<'k>> {
    sources.sort_by_key(|source| source.len);
    let smallest = &sources[0];
    let others = &sources[1..];
    let candidates = smallest.weighted_members();
    candidates.filter_map(move |(score, member)| {
        let total = others.iter().try_fold(score, |total, other| {
            Some(aggregate.fold(total, other.weighted_score(member)?))
        });
        Some((total?, member))
    })
}

fn difference<'k>(first: &WeightedInput<'k>, others: &[WeightedInput<'k>]) -> Vec<Scored<'k>> {
    // Asking each of many small sources about every member would take quadratic time.
    let members = first.weighted_members();
    let cost: usize = members.map(|(_, member)| lookup_cost(member)).sum();
    let (small, large): (Vec<_>, Vec<_>) = others.iter().partition(|other| other.len <= cost / 4);
    let pooled = small.into_iter().flat_map(WeightedInput::weighted_members);
    let pooled: HashSet<_> = pooled.map(|(_, member)| member).collect();
    let is_elsewhere = |member: &[u8]| {
        let has_member = |other: &&WeightedInput| other.weighted_score(member).is_some();
        pooled.contains(member) || large.iter().any(has_member)
    };
    let members = first.weighted_members();
    Vec::from_iter(members.filter(|(_, member)| !is_elsewhere(member)))
}
