//! Setting values, which can also add a member or create the key.

use foldhash::HashMap;

use super::budget::Budget;
use super::path::{Path, Selector};
use super::select::locate;
use super::target::Target;
use super::writer::{Json, Slot, Writer};
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::JsonStep;
use crate::store::json::{Document, JsonValue};

pub type Place<'v> = (Vec<JsonStep<'v>>, Slot<'v>);

/// Where the matches are, sorted by path, each once.
pub fn taken_places<'v>(
    root: Option<&'v JsonValue>,
    path: &Path,
    budget: &mut Budget,
) -> Result<Vec<Place<'v>>> {
    let Some(root) = root else {
        return Ok(Vec::new());
    };
    let mut matches = locate(root, &path.segments, budget)?;
    matches.dedup_by(|a, b| std::ptr::eq(a.value, b.value));
    let places = matches
        .into_iter()
        .map(|found| (found.path, Slot::Taken(found.value)));
    Ok(places.collect())
}

/// Where a path without a match can add a value: nowhere, if there is no object to hold it.
pub fn free_place<'v>(
    root: Option<&'v JsonValue>,
    path: &'v Path,
    budget: &mut Budget,
) -> Result<Option<Place<'v>>> {
    let Some((last, way)) = path.segments.split_last() else {
        return Ok(Some((Vec::new(), Slot::NewKey)));
    };
    let root = root.ok_or(CommandError::fixed(
        "ERR new objects must be created at the root",
    ))?;
    if !path.is_plain() {
        return Err(CommandError::fixed("ERR wrong static path"));
    }
    let [Selector::Name(name)] = &last.selectors[..] else {
        return Err(CommandError::fixed("ERR array index out of range"));
    };
    let parent = locate(root, way, budget)?.pop();
    Ok(parent.and_then(|mut parent| {
        parent.path.push(JsonStep::Member(name));
        Some((parent.path, Slot::NewMember(parent.value.as_object()?)))
    }))
}

/// The taken places, or else the free one.
pub fn places<'v>(
    root: Option<&'v JsonValue>,
    path: &'v Path,
    budget: &mut Budget,
) -> Result<Vec<Place<'v>>> {
    match taken_places(root, path, budget)? {
        taken if taken.is_empty() => Ok(Vec::from_iter(free_place(root, path, budget)?)),
        taken => Ok(taken),
    }
}

/// A place inside another goes with the value that is replaced.
fn set_all(writer: &mut Writer, mut places: Vec<Place>, value: &Json) -> Result {
    places.dedup_by(|(later, _), (earlier, _)| later.starts_with(earlier));
    (places.into_iter()).try_for_each(|(path, slot)| writer.set(path, slot, value))
}

pub fn set(tx: &mut Txn, mut args: Args) -> Result {
    let Target {
        key,
        path,
        mut budget,
    } = Target::take(&mut args)?;
    let value = args.bytes()?;
    let must_exist = args.one_of(&[("NX", false), ("XX", true)]);
    args.finish()?;
    let value = Json::parse(value)?;
    let document = tx.json(key)?;
    budget.allow_for(document.map_or(0, Document::text_len));
    let root = document.map(Document::root);
    let mut places = taken_places(root, &path, &mut budget)?;
    match (places.is_empty(), must_exist) {
        (true, None | Some(false)) => places.extend(free_place(root, &path, &mut budget)?),
        (false, Some(false)) => places.clear(),
        _ => {}
    }
    if places.is_empty() {
        tx.reply.null();
        return Ok(());
    }
    tx.reply.ok();
    set_all(
        &mut Writer::new(tx, key, document, &mut budget),
        places,
        &value,
    )
}

/// Each triple sees those before it, and one that has nowhere to go fails them all.
pub fn mset(tx: &mut Txn, mut args: Args) -> Result {
    if !args.len().is_multiple_of(3) {
        return Err(CommandError::wrong_arity("json.mset"));
    }
    let mut budget = Budget::new();
    let (mut groups, mut group_of) = (Vec::new(), HashMap::default());
    while let (Some(key), Some(path), Some(value)) = (args.next(), args.next(), args.next()) {
        budget.allow_for(key.len() + path.len() + value.len());
        let group = *group_of.entry(key).or_insert(groups.len());
        if group == groups.len() {
            groups.push((key, Vec::new()));
        }
        groups[group]
            .1
            .push((Path::parse(path, &mut budget)?, Json::parse(value)?));
    }
    for (key, writes) in groups {
        set_in_turn(tx, key, &writes, &mut budget)?;
    }
    tx.reply.ok();
    Ok(())
}

fn set_in_turn(tx: &mut Txn, key: &[u8], writes: &[(Path, Json)], budget: &mut Budget) -> Result {
    let document = tx.json(key)?;
    budget.allow_for(document.map_or(0, Document::text_len));
    let root = document.map(Document::root);
    let set_one =
        |writer: &mut Writer, root: Option<&JsonValue>, (path, value): &(Path, Json)| match places(
            root,
            path,
            writer.budget,
        )? {
            places if places.is_empty() => Err(path.not_found("")),
            places => set_all(writer, places, value),
        };
    if writes.len() == 1 || are_independent(root, writes, budget) {
        let mut writer = Writer::new(tx, key, document, budget);
        return (writes.iter()).try_for_each(|write| set_one(&mut writer, root, write));
    }
    let mut copy = root.cloned().map(Document::new);
    writes.iter().try_for_each(|write| {
        Writer::on_copy(tx, key, &mut copy, budget, |writer, root| {
            set_one(writer, root, write)
        })
    })
}

/// Whether each write has one place, whatever the others do, and touches no other's.
fn are_independent(root: Option<&JsonValue>, writes: &[(Path, Json)], budget: &mut Budget) -> bool {
    let paths = writes.iter().map(|(path, _)| {
        let mut places = path.is_plain().then(|| places(root, path, budget))?.ok()?;
        Some(places.pop()?.0)
    });
    paths.collect::<Option<Vec<_>>>().is_some_and(|mut paths| {
        paths.sort_unstable();
        !paths.windows(2).any(|pair| pair[1].starts_with(&pair[0]))
    })
}
