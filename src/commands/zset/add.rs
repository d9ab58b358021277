//! `ZADD` and `ZINCRBY` add members to a sorted set, or change their scores.

use foldhash::HashMap;

use super::lookup::zset_or_empty;
use super::outcome::reply_score;
use crate::commands::{Args, CommandError, KeyspaceEvent, Result, Txn};
use crate::record::ZsetEdit;
use crate::resp::{Request, parse_f64};
use crate::store::zset::Scored;

bitflags::bitflags! {
    /// The options of `ZADD`, which `ZINCRBY` and `GEOADD` also use.
    #[derive(Clone, Copy)]
    pub struct AddFlags: u8 {
        const NX = 1;
        const XX = 1 << 1;
        const GT = 1 << 2;
        const LT = 1 << 3;
        const CH = 1 << 4;
        const INCR = 1 << 5;
    }
}

impl AddFlags {
    const KEYWORDS: &[(&str, Self)] = &[
        ("NX", Self::NX),
        ("XX", Self::XX),
        ("GT", Self::GT),
        ("LT", Self::LT),
        ("CH", Self::CH),
        ("INCR", Self::INCR),
    ];

    fn check(self, pair_count: usize) -> Result {
        let conditions = self & (Self::NX | Self::GT | Self::LT);
        let conflict = if self.contains(Self::NX | Self::XX) {
            "ERR XX and NX options at the same time are not compatible"
        } else if conditions.bits().count_ones() > 1 {
            "ERR GT, LT, and/or NX options at the same time are not compatible"
        } else if self.contains(Self::INCR) && pair_count > 1 {
            "ERR INCR option supports a single increment-element pair"
        } else {
            return Ok(());
        };
        Err(CommandError::fixed(conflict))
    }

    /// Returns the score that a member is to have, or `None` if a condition leaves the member
    /// unchanged.
    fn new_score(self, old: Option<f64>, given: f64) -> Result<Option<f64>> {
        let Some(old) = old else {
            return Ok((!self.contains(Self::XX)).then_some(given));
        };
        if self.contains(Self::NX) {
            return Ok(None);
        }
        let new = if self.contains(Self::INCR) {
            old + given
        } else {
            given
        };
        if new.is_nan() {
            let text = "ERR resulting score is not a number (NaN)";
            return Err(CommandError::fixed(text));
        }
        let is_refused =
            (self.contains(Self::GT) && new <= old) || (self.contains(Self::LT) && new >= old);
        Ok((!is_refused).then_some(new))
    }
}

pub fn zadd(tx: &mut Txn, args: Args) -> Result {
    add(tx, args, AddFlags::empty())
}

/// Whether a `ZADD` has the `INCR` option, whose reply shows the member's score. The options come
/// before the first score, and can be repeated any number of times.
pub fn has_incr_option(request: Request) -> bool {
    let option_of = |word: &[u8]| {
        let mut keywords = AddFlags::KEYWORDS.iter();
        let found = keywords.find(|(keyword, _)| word.eq_ignore_ascii_case(keyword.as_bytes()));
        found.map(|(_, option)| *option)
    };
    let mut options = request.words().skip(2).map_while(option_of);
    options.any(|option| option.contains(AddFlags::INCR))
}

/// Returns the keyspace event of a `ZADD`.
pub fn zadd_event(request: Request) -> KeyspaceEvent {
    if has_incr_option(request) {
        KeyspaceEvent::zset("zincr")
    } else {
        KeyspaceEvent::zset("zadd")
    }
}

pub fn zincrby(tx: &mut Txn, args: Args) -> Result {
    add(tx, args, AddFlags::INCR)
}

fn add(tx: &mut Txn, mut args: Args, mut options: AddFlags) -> Result {
    let key = args.bytes()?;
    while let Some(option) = args.one_of(AddFlags::KEYWORDS) {
        options |= option;
    }
    add_members(tx, key, scored_members(args, options)?, options)
}

pub fn add_members(
    tx: &mut Txn,
    key: &[u8],
    mut members: Vec<Scored>,
    options: AddFlags,
) -> Result {
    let zset = zset_or_empty(tx, key)?;

    // A member that is named twice must be compared with the score that its first mention gave it.
    let mut pending = (members.len() > 1).then(HashMap::default);
    let mut added = 0;
    let mut changed = 0;
    let mut last_score = None;
    for index in 0..members.len() {
        let (given, member) = members[index];
        let earlier = pending.as_ref().and_then(|scores| scores.get(member));
        let old = earlier.copied().or_else(|| zset.score(member));
        last_score = options.new_score(old, given)?;
        if let Some(new) = last_score.filter(|new| Some(*new) != old) {
            if let Some(scores) = &mut pending {
                scores.insert(member, new);
            }
            members[changed] = (new, member);
            changed += 1;
            added += usize::from(old.is_none());
        }
    }
    if changed > 0 {
        members.truncate(changed);
        tx.emit(key, ZsetEdit::Add(members));
    }

    if options.contains(AddFlags::INCR) {
        reply_score(tx.reply, last_score);
    } else if options.contains(AddFlags::CH) {
        tx.reply.count(changed);
    } else {
        tx.reply.count(added);
    }
    Ok(())
}

fn scored_members<'a>(args: Args<'a>, options: AddFlags) -> Result<Vec<Scored<'a>>> {
    let pair_count = args.len() / 2;
    let pairs = args.pairs().filter(|_| pair_count > 0);
    let pairs = pairs.ok_or(CommandError::SYNTAX)?;
    options.check(pair_count)?;
    let mut members = Vec::with_capacity(pair_count);
    for (score, member) in pairs {
        members.push((parse_f64(score).ok_or(CommandError::NOT_A_FLOAT)?, member));
    }
    Ok(members)
}
