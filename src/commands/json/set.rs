//! `JSON.SET` and `JSON.MSET` replace values, and can also add a member or create the key.

use foldhash::HashMap;

use super::budget::PathBudget;
use super::key_path::KeyPath;
use super::path::JsonPath;
use super::select::locate;
use super::syntax::Selector;
use super::writer::{DocumentWriter, JsonText, WriteSite};
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::JsonStep;
use crate::store::json::{Document, JsonValue};

/// A concrete path to write to, with what is at that path before the write.
pub type Placement<'v> = (Vec<JsonStep<'v>>, WriteSite<'v>);

/// Returns the placements of the path's matches, sorted by path and without duplicates.
pub fn existing_placements<'v>(
    root: Option<&'v JsonValue>,
    path: &JsonPath,
    budget: &mut PathBudget,
) -> Result<Vec<Placement<'v>>> {
    let Some(root) = root else {
        return Ok(Vec::new());
    };
    let mut matches = locate(root, &path.segments, budget)?;
    matches.dedup_by(|a, b| std::ptr::eq(a.value, b.value));
    let placements = matches
        .into_iter()
        .map(|found| (found.path, WriteSite::Existing(found.value)));
    Ok(placements.collect())
}

/// Returns where a path without a match can add a value, or `None` if there is no object to hold
/// the value.
pub fn new_placement<'v>(
    root: Option<&'v JsonValue>,
    path: &'v JsonPath,
    budget: &mut PathBudget,
) -> Result<Option<Placement<'v>>> {
    let Some((last, parent_segments)) = path.segments.split_last() else {
        return Ok(Some((Vec::new(), WriteSite::NewKey)));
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
    let parent = locate(root, parent_segments, budget)?.pop();
    Ok(parent.and_then(|mut parent| {
        parent.path.push(JsonStep::Member(name));
        Some((parent.path, WriteSite::NewMember(parent.value.as_object()?)))
    }))
}

/// Returns the placements of the path's matches or, if it has no match, where it can add a value.
pub fn placements<'v>(
    root: Option<&'v JsonValue>,
    path: &'v JsonPath,
    budget: &mut PathBudget,
) -> Result<Vec<Placement<'v>>> {
    match existing_placements(root, path, budget)? {
        taken if taken.is_empty() => Ok(Vec::from_iter(new_placement(root, path, budget)?)),
        taken => Ok(taken),
    }
}

/// Writes `value` at each placement. A placement inside another is skipped, because the outer value
/// is replaced whole.
fn set_all(
    writer: &mut DocumentWriter,
    mut placements: Vec<Placement>,
    value: &JsonText,
) -> Result {
    placements.dedup_by(|(later, _), (earlier, _)| later.starts_with(earlier));
    for (path, site) in placements {
        writer.set(path, site, value)?;
    }
    Ok(())
}

pub fn set(tx: &mut Txn, mut args: Args) -> Result {
    let KeyPath {
        key,
        path,
        mut budget,
    } = KeyPath::take(&mut args)?;
    let value = args.bytes()?;
    let must_exist = args.one_of(&[("NX", false), ("XX", true)]);
    args.finish()?;
    let value = JsonText::parse(value)?;
    let document = tx.json(key)?;
    budget.allow_for(document.map_or(0, Document::text_len));
    let root = document.map(Document::root);
    let mut placements = existing_placements(root, &path, &mut budget)?;
    match (placements.is_empty(), must_exist) {
        (true, None | Some(false)) => placements.extend(new_placement(root, &path, &mut budget)?),
        (false, Some(false)) => placements.clear(),
        _ => {}
    }
    if placements.is_empty() {
        tx.reply.null();
        return Ok(());
    }
    tx.reply.ok();
    set_all(
        &mut DocumentWriter::new(tx, key, document, &mut budget),
        placements,
        &value,
    )
}

/// Each triple sees the effect of the triples before it. A triple that has nowhere to write fails
/// the whole command.
pub fn mset(tx: &mut Txn, mut args: Args) -> Result {
    if !args.len().is_multiple_of(3) {
        return Err(CommandError::wrong_arity("json.mset"));
    }
    let mut budget = PathBudget::new();
    let mut groups = Vec::new();
    let mut group_of = HashMap::default();
    while let (Some(key), Some(path), Some(value)) = (args.next(), args.next(), args.next()) {
        budget.allow_for(key.len() + path.len() + value.len());
        let group = *group_of.entry(key).or_insert(groups.len());
        if group == groups.len() {
            groups.push((key, Vec::new()));
        }
        groups[group]
            .1
            .push((JsonPath::parse(path, &mut budget)?, JsonText::parse(value)?));
    }
    for (key, writes) in groups {
        set_in_order(tx, key, &writes, &mut budget)?;
    }
    tx.reply.ok();
    Ok(())
}

fn set_in_order(
    tx: &mut Txn,
    key: &[u8],
    writes: &[(JsonPath, JsonText)],
    budget: &mut PathBudget,
) -> Result {
    let document = tx.json(key)?;
    budget.allow_for(document.map_or(0, Document::text_len));
    let root = document.map(Document::root);

    if writes.len() == 1 || are_independent(root, writes, budget) {
        let mut writer = DocumentWriter::new(tx, key, document, budget);
        for (path, value) in writes {
            set_one(&mut writer, root, path, value)?;
        }
        return Ok(());
    }
    let mut copy = root.cloned().map(Document::new);
    for (path, value) in writes {
        DocumentWriter::on_copy(tx, key, &mut copy, budget, |writer, root| {
            set_one(writer, root, path, value)
        })?;
    }
    Ok(())
}

fn set_one(
    writer: &mut DocumentWriter,
    root: Option<&JsonValue>,
    path: &JsonPath,
    value: &JsonText,
) -> Result {
    let placements = placements(root, path, writer.budget)?;
    if placements.is_empty() {
        return Err(path.not_found(""));
    }
    set_all(writer, placements, value)
}

/// Returns whether each write has one placement whatever the other writes do, and no placement lies
/// inside another.
fn are_independent(
    root: Option<&JsonValue>,
    writes: &[(JsonPath, JsonText)],
    budget: &mut PathBudget,
) -> bool {
    let paths = writes.iter().map(|(path, _)| {
        let mut placements = path
            .is_plain()
            .then(|| placements(root, path, budget))?
            .ok()?;
        Some(placements.pop()?.0)
    });
    paths.collect::<Option<Vec<_>>>().is_some_and(|mut paths| {
        paths.sort_unstable();
        !paths.windows(2).any(|pair| pair[1].starts_with(&pair[0]))
    })
}
