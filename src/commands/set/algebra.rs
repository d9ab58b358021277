//! These commands compute the intersection, union or difference of sets.

use foldhash::HashSet;

use crate::commands::args::intersection_limit;
use crate::commands::keys::{check_repeats, lookup_cost};
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::SetEdit;
use crate::store::set::Set;

/// The sets that a command names. A missing key is an empty set.
type Operands<'a> = Vec<Option<Set<'a>>>;
/// A function that combines sets. It returns each member once, in any order.
type Operation = for<'a> fn(Operands<'a>) -> Vec<&'a [u8]>;

pub fn sinter(tx: &mut Txn, args: Args) -> Result {
    reply_sorted(tx, args, intersection)
}

pub fn sunion(tx: &mut Txn, args: Args) -> Result {
    reply_sorted(tx, args, union)
}

pub fn sdiff(tx: &mut Txn, args: Args) -> Result {
    reply_sorted(tx, args, difference)
}

pub fn sinterstore(tx: &mut Txn, args: Args) -> Result {
    store(tx, args, intersection)
}

pub fn sunionstore(tx: &mut Txn, args: Args) -> Result {
    store(tx, args, union)
}

pub fn sdiffstore(tx: &mut Txn, args: Args) -> Result {
    store(tx, args, difference)
}

pub fn sintercard(tx: &mut Txn, mut args: Args) -> Result {
    let key_count = args.key_count()?;
    let keys = args.split_off(key_count).ok_or(CommandError::fixed(
        "ERR Number of keys can't be greater than number of args",
    ))?;
    let limit = intersection_limit(args)?;
    let count = common_members(operands(tx, keys)?).take(limit).count();
    tx.reply.count(count);
    Ok(())
}

fn operands<'k>(tx: &mut Txn<'k>, keys: Args) -> Result<Operands<'k>> {
    check_repeats(tx, &keys)?;
    keys.map(|key| tx.set(key)).collect()
}

fn reply_sorted(tx: &mut Txn, keys: Args, operation: Operation) -> Result {
    let mut members = operation(operands(tx, keys)?);
    members.sort_unstable();
    tx.reply.set(members.len());
    for member in members {
        tx.reply.bulk(member);
    }
    Ok(())
}

fn store(tx: &mut Txn, mut args: Args, operation: Operation) -> Result {
    let target = args.bytes()?;
    let members = operation(operands(tx, args)?);
    tx.reply.count(members.len());
    tx.delete(target);
    if !members.is_empty() {
        tx.emit(target, SetEdit::Add(members));
    }
    Ok(())
}

/// Walks the smallest set, and yields the members that all other sets have. The next smallest set
/// is checked first, because it is the likeliest to lack a member.
fn common_members(operands: Operands<'_>) -> impl Iterator<Item = &[u8]> {
    let all_present: Option<Vec<_>> = operands.into_iter().collect();
    let mut sets = all_present.unwrap_or_default();
    sets.sort_by_cached_key(|set| set.len());
    let candidates = sets.first().copied().into_iter().flat_map(Set::members);
    candidates.filter(move |member| sets[1..].iter().all(|set| set.contains(member)))
}

fn intersection(operands: Operands<'_>) -> Vec<&[u8]> {
    common_members(operands).collect()
}

fn union(operands: Operands<'_>) -> Vec<&[u8]> {
    let all = operands.into_iter().flatten().flat_map(Set::members);
    // Keeping the order of arrival makes the logged op the same from run to run.
    let mut seen = HashSet::default();
    all.filter(|member| seen.insert(*member)).collect()
}

fn difference(operands: Operands<'_>) -> Vec<&[u8]> {
    let Some(first) = operands[0] else {
        return Vec::new();
    };
    let mut members: Vec<_> = first.members().collect();
    // Looking up every member in every set would be quadratic with many small sets, and reading
    // every set whole would be wasteful with huge sets. So each set is handled in the cheaper way.
    let mut excluded = HashSet::default();
    let cost_of = |members: &[&[u8]]| -> usize { members.iter().copied().map(lookup_cost).sum() };
    let mut cost = cost_of(&members);
    for other in operands[1..].iter().flatten() {
        if other.len() < cost / 2 {
            excluded.extend(other.members());
        } else {
            members.retain(|member| !other.contains(member));
            cost = cost_of(&members);
        }
    }
    members.retain(|member| !excluded.contains(member));
    members
}
