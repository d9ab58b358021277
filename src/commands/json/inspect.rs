//! These commands describe the values at a path. With a legacy path they describe only the first
//! match.

use super::array::nearest_index;
use super::budget::{PathBudget, value_cost};
use super::key_path::{KeyPath, NO_DOCUMENT, type_name, wrong_type};
use super::writer::parse;
use crate::commands::{Args, Result, Txn};
use crate::resp::Reply;
use crate::store::json::{Array, JsonValue, Object};

/// The cases in which a legacy path gives nil instead of an error. RedisJSON's commands differ in
/// this.
#[derive(Clone, Copy, PartialEq)]
enum NilFor {
    Nothing,
    MissingKey,
    MissingKeyOrPath,
}

/// Replies with what `ask` returns for each match. `ask` returns `None` for a value that is not of
/// the `expected` type.
fn inspect<'k, T>(
    tx: &mut Txn<'k>,
    mut key_path: KeyPath,
    (expected, nil_for): (&str, NilFor),
    ask: impl Fn(&'k JsonValue, &mut PathBudget) -> Result<Option<T>>,
    write: impl Fn(&mut Reply, T),
) -> Result {
    let is_legacy = key_path.path.is_legacy;
    let document = tx.json(key_path.key)?;
    let answers = match document
        .map(|document| key_path.find(document))
        .transpose()?
    {
        None if is_legacy && nil_for != NilFor::Nothing => vec![None],
        None => return Err(NO_DOCUMENT),
        Some(matches) if is_legacy => match matches.first() {
            None if nil_for == NilFor::MissingKeyOrPath => vec![None],
            None => return Err(key_path.path.not_found("")),
            Some(value) => {
                let answer = ask(value, &mut key_path.budget)?;
                vec![Some(answer.ok_or_else(|| wrong_type(expected, value))?)]
            }
        },
        Some(matches) => matches
            .into_iter()
            .map(|value| ask(value, &mut key_path.budget))
            .collect::<Result<_>>()?,
    };
    key_path.reply_each(tx.reply, answers, write);
    Ok(())
}

pub fn type_of(tx: &mut Txn, args: Args) -> Result {
    let mut key_path = KeyPath::only(args)?;
    if tx.reply.is_resp3() {
        tx.reply.array(1);
    }
    let Some(document) = tx.json(key_path.key)? else {
        tx.reply.null();
        return Ok(());
    };
    let matches = key_path.find(document)?;
    let mut names = matches.into_iter().map(type_name);
    if key_path.path.is_legacy {
        tx.reply.bulk_or_null(names.next())
    } else {
        tx.reply.bulks(names)
    }
    Ok(())
}

pub fn strlen(tx: &mut Txn, args: Args) -> Result {
    let len = |value: &JsonValue, _: &mut PathBudget| Ok(value.as_str().map(str::len));
    inspect(
        tx,
        KeyPath::only(args)?,
        ("string", NilFor::MissingKey),
        len,
        Reply::count,
    )
}

pub fn arrlen(tx: &mut Txn, args: Args) -> Result {
    let len = |value: &JsonValue, _: &mut PathBudget| Ok(value.as_array().map(Array::len));
    inspect(
        tx,
        KeyPath::only(args)?,
        ("array", NilFor::MissingKey),
        len,
        Reply::count,
    )
}

const OF_OBJECTS: (&str, NilFor) = ("object", NilFor::MissingKeyOrPath);

pub fn objlen(tx: &mut Txn, args: Args) -> Result {
    let len = |value: &JsonValue, _: &mut PathBudget| Ok(value.as_object().map(Object::len));
    inspect(tx, KeyPath::only(args)?, OF_OBJECTS, len, Reply::count)
}

pub fn objkeys<'k>(tx: &mut Txn<'k>, args: Args) -> Result {
    let names = |value: &'k JsonValue, budget: &mut PathBudget| {
        budget.spend(value.as_object().map_or(0, Object::len))?;
        Ok(value.as_object())
    };
    let write = |reply: &mut Reply, object: &Object| reply.bulks(object.names());
    inspect(tx, KeyPath::only(args)?, OF_OBJECTS, names, write)
}

/// The search ends before `stop`, and a `stop` of 0 is the end of the array.
pub fn arrindex(tx: &mut Txn, mut args: Args) -> Result {
    let key_path = KeyPath::take(&mut args)?;
    let wanted = parse(args.bytes()?)?;
    let start = if args.is_empty() { 0 } else { args.i64()? };
    let stop = args.optional_count(Args::i64)?.unwrap_or(0);
    let search = |value: &JsonValue, budget: &mut PathBudget| {
        let JsonValue::Array(items) = value else {
            return Ok(None);
        };
        let len = items.len() as i64;
        let end = if stop <= 0 { stop + len } else { stop };
        let range = nearest_index(start, items.len())..end.clamp(0, len) as usize;
        for (index, item) in items.iter().enumerate().take(range.end).skip(range.start) {
            budget.spend(value_cost(item))?;
            if *item == wanted {
                return Ok(Some(index as i64));
            }
        }
        Ok(Some(-1))
    };
    inspect(
        tx,
        key_path,
        ("array", NilFor::Nothing),
        search,
        Reply::integer,
    )
}
