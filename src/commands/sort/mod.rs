//! `SORT` orders the elements of a list, set or sorted set, and can look up other keys for weights
//! and results.

mod order;
mod output;
mod pattern;

use super::{Args, Command, CommandError, Keys, KeyspaceEvent, Result, Txn};
use crate::resp::Request;
use order::SortOrder;
use output::SortOutput;
use pattern::{SortPattern, check_lookups};

const KEYS: Keys = Keys::FirstAndAfter {
    keywords: &["STORE"],
    from: 2,
};

pub static COMMANDS: &[Command] = &[
    Command::grow("sort", -2, KEYS, |tx, args| sort(tx, args, true))
        .copies()
        .acl_categories(&["set", "sortedset", "list", "dangerous"])
        .reads_any_key_if(has_key_pattern)
        .edit_event(KeyspaceEvent::list("sortstore"))
        .about("Sorts a list, set or sorted set, and returns or stores the result."),
    Command::read("sort_ro", -2, Keys::FIRST, |tx, args| sort(tx, args, false))
        .acl_categories(&["set", "sortedset", "list", "dangerous"])
        .reads_any_key_if(has_key_pattern)
        .about("Returns the elements of a list, set or sorted set, sorted."),
];

/// Whether a request has a `BY` or `GET` pattern with a `*`, through which it can read any key.
fn has_key_pattern(request: Request) -> bool {
    let mut pairs = request.words().skip(2).zip(request.words().skip(3));
    pairs.any(|(option, pattern)| {
        let takes_pattern =
            option.eq_ignore_ascii_case(b"BY") || option.eq_ignore_ascii_case(b"GET");
        takes_pattern && pattern.contains(&b'*')
    })
}

fn sort(tx: &mut Txn, mut args: Args, may_store: bool) -> Result {
    let key = args.bytes()?;
    let mut order = SortOrder::default();
    let mut gets = Vec::new();
    let mut target = None;
    while !args.is_empty() {
        if let Some(is_descending) = args.one_of(&[("ASC", false), ("DESC", true)]) {
            order.is_descending = is_descending;
        } else if args.keyword("ALPHA") {
            order.is_alpha = true;
        } else if args.len() > 2 && args.keyword("LIMIT") {
            order.offset = usize::try_from(args.i64()?).unwrap_or(0);
            order.count = usize::try_from(args.i64()?).ok();
        } else if args.keyword("BY") {
            order.by = SortPattern::parse(tx, key, args.bytes()?)?;
            // As in Redis, a later `BY` does not turn sorting back on.
            order.is_unsorted |= !matches!(order.by, SortPattern::Key { .. });
        } else if args.keyword("GET") {
            gets.push(SortPattern::parse(tx, key, args.bytes()?)?);
        } else if may_store && args.keyword("STORE") {
            target = Some(args.bytes()?);
        } else {
            return Err(CommandError::SYNTAX);
        }
    }
    if gets.is_empty() {
        gets.push(SortPattern::Element);
    }
    let elements = order.elements(tx, key)?;
    check_lookups(&gets, &elements)?;
    let output = SortOutput { elements, gets };
    match target {
        Some(target) => output.store(tx, target)?,
        None => output.reply(tx),
    }
    Ok(())
}
