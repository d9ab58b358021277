//! These commands push, pop, move and trim at the ends of a list.

use crate::commands::args::{index_range, multi_pop};
use crate::commands::block::Timeout;
use crate::commands::{Args, CommandError, KeyspaceEvent, Result, Txn};
use crate::record::{End, KeyEdit, ListEdit};
use crate::resp::Request;
use crate::store::list::List;

const ENDS: &[(&str, End)] = &[("LEFT", End::Head), ("RIGHT", End::Tail)];

#[derive(PartialEq)]
enum IfMissing {
    Create,
    Skip,
}

pub fn lpush(tx: &mut Txn, args: Args) -> Result {
    push(tx, args, End::Head, IfMissing::Create)
}

pub fn rpush(tx: &mut Txn, args: Args) -> Result {
    push(tx, args, End::Tail, IfMissing::Create)
}

pub fn lpushx(tx: &mut Txn, args: Args) -> Result {
    push(tx, args, End::Head, IfMissing::Skip)
}

pub fn rpushx(tx: &mut Txn, args: Args) -> Result {
    push(tx, args, End::Tail, IfMissing::Skip)
}

fn push(tx: &mut Txn, mut args: Args, end: End, if_missing: IfMissing) -> Result {
    let key = args.bytes()?;
    let mut len = tx.list(key)?.map_or(0, List::len);
    if len > 0 || if_missing == IfMissing::Create {
        len += args.len();
        let items = args.collect();
        tx.emit(key, ListEdit::Push { end, items });
    }
    tx.reply.count(len);
    Ok(())
}

/// Runs `LPUSHCAP` or `RPUSHCAP`.
pub fn push_capped(tx: &mut Txn, mut args: Args, end: End) -> Result {
    let key = args.bytes()?;
    let cap = args.within("the cap", 1..=i64::MAX as u64)?;
    let len = (tx.list(key)?.map_or(0, List::len) + args.len()) as u64;
    let items = args.collect();
    tx.emit(key, ListEdit::Push { end, items });
    if len > cap {
        let end = if end == End::Head {
            End::Tail
        } else {
            End::Head
        };
        tx.emit(
            key,
            ListEdit::Pop {
                end,
                count: len - cap,
            },
        );
    }
    tx.reply.count(len.min(cap) as usize);
    Ok(())
}

pub fn lpop(tx: &mut Txn, args: Args) -> Result {
    pop(tx, args, End::Head, "lpop")
}

pub fn rpop(tx: &mut Txn, args: Args) -> Result {
    pop(tx, args, End::Tail, "rpop")
}

fn pop(tx: &mut Txn, mut args: Args, end: End, name: &str) -> Result {
    let key = args.bytes()?;
    let count = match args.len() {
        0 => None,
        1 => Some(args.pop_count()?),
        _ => return Err(CommandError::wrong_arity(name)),
    };
    match (tx.list(key)?, count) {
        (None, None) => tx.reply.null(),
        (None, Some(_)) => tx.reply.null_array(),
        (Some(list), None) => {
            tx.reply.bulk_or_null(list.items(end).next());
            emit_pop(tx, key, list, end, 1);
        }
        (Some(list), Some(count)) => pop_many(tx, key, list, end, count),
    }
    Ok(())
}

pub fn wait_and_pop(tx: &mut Txn, args: Args, end: End) -> Result {
    let (keys, timeout) = Timeout::after_keys(args, tx.now)?;
    for key in keys.clone() {
        if let Some(list) = tx.list(key)? {
            tx.reply.array(2);
            tx.reply.bulk(key);
            tx.reply.bulk_or_null(list.items(end).next());
            emit_pop(tx, key, list, end, 1);
            return Ok(());
        }
    }
    tx.block(keys, "list", Some(timeout));
    tx.reply.null_array();
    Ok(())
}

pub fn blmpop(tx: &mut Txn, mut args: Args) -> Result {
    let timeout = args.next();
    pop_from_first(tx, args, timeout)
}

pub fn lmpop(tx: &mut Txn, args: Args) -> Result {
    pop_from_first(tx, args, None)
}

/// Returns the keyspace event of an `LMPOP` or `BLMPOP`, whose number of keys is word `count_at`.
pub fn multi_pop_event(request: Request, count_at: usize) -> KeyspaceEvent {
    let parsed = multi_pop(Args::new(request, count_at), ENDS);
    pop_event(parsed.ok().map(|(_, end, _)| end))
}

fn pop_event(end: Option<End>) -> KeyspaceEvent {
    match end {
        Some(End::Head) => KeyspaceEvent::list("lpop"),
        _ => KeyspaceEvent::list("rpop"),
    }
}

fn pop_from_first(tx: &mut Txn, args: Args, timeout: Option<&[u8]>) -> Result {
    let (keys, end, count) = multi_pop(args, ENDS)?;
    let timeout = Timeout::if_given(timeout, tx.now)?;
    for key in keys.clone() {
        if let Some(list) = tx.list(key)? {
            tx.reply.array(2);
            tx.reply.bulk(key);
            pop_many(tx, key, list, end, count);
            return Ok(());
        }
    }
    tx.block(keys, "list", timeout);
    tx.reply.null_array();
    Ok(())
}

fn pop_many(tx: &mut Txn, key: &[u8], list: List, end: End, count: usize) {
    tx.reply.bulks(list.items(end).take(count));
    emit_pop(tx, key, list, end, count);
}

fn emit_pop(tx: &mut Txn, key: &[u8], list: List, end: End, count: usize) {
    let edit = ListEdit::Pop {
        end,
        count: count as u64,
    };
    tx.emit_removal(key, count, list.len(), edit);
}

pub fn lmove(tx: &mut Txn, mut args: Args) -> Result {
    let source = args.bytes()?;
    let target = args.bytes()?;
    let from = args.one_of(ENDS).ok_or(CommandError::SYNTAX)?;
    let to = args.one_of(ENDS).ok_or(CommandError::SYNTAX)?;
    move_item(tx, (source, from), (target, to), args.next())
}

/// Returns the keyspace event for the source of an `LMOVE` or `BLMOVE`.
pub fn lmove_event(request: Request) -> KeyspaceEvent {
    let mut after_keys = Args::new(request, 3);
    pop_event(after_keys.one_of(ENDS))
}

pub fn rpoplpush(tx: &mut Txn, mut args: Args) -> Result {
    move_item(
        tx,
        (args.bytes()?, End::Tail),
        (args.bytes()?, End::Head),
        args.next(),
    )
}

/// Moves one item between the ends of two lists. Only the blocking commands pass a `timeout`.
fn move_item(
    tx: &mut Txn,
    (source, from): (&[u8], End),
    (target, to): (&[u8], End),
    timeout: Option<&[u8]>,
) -> Result {
    let timeout = Timeout::if_given(timeout, tx.now)?;
    let Some(list) = tx.list(source)? else {
        tx.block([source], "list", timeout);
        tx.reply.null();
        return Ok(());
    };
    tx.list(target)?;
    let item = list.items(from).next().expect("a stored list is not empty");
    // An item that would land where it already is stays untouched, because deleting its key would
    // also drop the deadline.
    let stays = source == target && (from == to || list.len() == 1);
    if !stays {
        emit_pop(tx, source, list, from, 1);
        let items = vec![item];
        tx.emit(target, ListEdit::Push { end: to, items });
    }
    tx.reply.bulk(item);
    Ok(())
}

pub fn ltrim(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let start = args.i64()?;
    let stop = args.i64()?;
    if let Some(list) = tx.list(key)? {
        let kept = index_range(start, stop, list.len());
        if kept.is_empty() {
            tx.emit(key, KeyEdit::Delete);
        } else {
            emit_pop(tx, key, list, End::Head, kept.start);
            emit_pop(tx, key, list, End::Tail, list.len() - kept.end);
        }
    }
    tx.reply.ok();
    Ok(())
}
