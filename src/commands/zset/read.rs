//! These commands read a sorted set's scores, ranks and counts, and sample or scan its members.

use super::interval::{Interval, RangeBy};
use super::lookup::zset_or_empty;
use super::outcome::{reply_members, reply_score};
use crate::commands::sample::{count_and_pairing, sample};
use crate::commands::scan::{Scan, open_page};
use crate::commands::{Args, CommandError, Result, Txn};
use crate::resp::format_f64;
use crate::store::zset::Direction;

pub fn zcard(tx: &mut Txn, mut args: Args) -> Result {
    let zset = zset_or_empty(tx, args.bytes()?)?;
    tx.reply.count(zset.len());
    Ok(())
}

pub fn zscore(tx: &mut Txn, mut args: Args) -> Result {
    let zset = zset_or_empty(tx, args.bytes()?)?;
    reply_score(tx.reply, zset.score(args.bytes()?));
    Ok(())
}

pub fn zmscore(tx: &mut Txn, mut args: Args) -> Result {
    let zset = zset_or_empty(tx, args.bytes()?)?;
    tx.reply.array(args.len());
    for member in args {
        reply_score(tx.reply, zset.score(member));
    }
    Ok(())
}

pub fn rank(tx: &mut Txn, mut args: Args, direction: Direction) -> Result {
    let key = args.bytes()?;
    let member = args.bytes()?;
    if args.len() > 1 {
        return Err(CommandError::wrong_arity(match direction {
            Direction::Ascending => "zrank",
            Direction::Descending => "zrevrank",
        }));
    }
    let with_score = args.keyword("WITHSCORE");
    args.finish()?;
    let zset = zset_or_empty(tx, key)?;
    let found = zset.rank(member).map(|(rank, score)| match direction {
        Direction::Ascending => (rank, score),
        Direction::Descending => (zset.len() - 1 - rank, score),
    });
    match (found, with_score) {
        (None, false) => tx.reply.null(),
        (None, true) => tx.reply.null_array(),
        (Some((rank, _)), false) => tx.reply.count(rank),
        (Some((rank, score)), true) => {
            tx.reply.array(2);
            tx.reply.count(rank);
            tx.reply.double(score);
        }
    }
    Ok(())
}

pub fn count(tx: &mut Txn, mut args: Args, by: RangeBy) -> Result {
    let key = args.bytes()?;
    let interval = Interval::parse(by, args.bytes()?, args.bytes()?, Direction::Ascending)?;
    let zset = zset_or_empty(tx, key)?;
    tx.reply.count(interval.ranks(zset).len());
    Ok(())
}

pub fn zrandmember(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    if args.is_empty() {
        let picked = tx
            .zset(key)?
            .map(|zset| zset.at(tx.rng.usize(..zset.len())));
        tx.reply.bulk_or_null(picked.map(|(_, member)| member));
        return Ok(());
    }
    let (count, with_scores) = count_and_pairing(args, "WITHSCORES")?;
    let picks = match tx.zset(key)? {
        None => Default::default(),
        Some(zset) => {
            let len = zset.len();
            let pick = |rng: &mut fastrand::Rng| zset.at(rng.usize(..len));
            sample(
                tx.rng,
                count,
                len,
                || zset.members(),
                pick,
                |(_, member)| member,
            )?
        }
    };
    reply_members(tx.reply, picks.len(), picks, with_scores);
    Ok(())
}

pub fn zscan(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let mut scan = Scan::start(&mut args)?;
    let mut page = Vec::new();
    let mut cursor = 0;
    // Redis reads the options only if the key exists.
    if let Some(zset) = tx.zset(key)? {
        scan.options(args)?;
        cursor = zset.scan(scan.cursor, scan.count, |scored| page.push(scored));
        page.retain(|(_, member)| scan.matches(member));
    }
    open_page(tx.reply, cursor);
    tx.reply.array(2 * page.len());
    for (score, member) in page {
        tx.reply.bulk(member);
        // Here a score is a string under RESP3 too.
        tx.reply.bulk(format_f64(score, &mut [0; 48]));
    }
    Ok(())
}
