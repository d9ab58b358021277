//! Merge patches, as in RFC 7396. Only the difference that one makes is logged.

use serde::{Serialize, Serializer};

use super::budget::{path_cost, value_cost};
use super::remove::remove_all;
use super::set::places;
use super::target::Target;
use super::writer::{Json, Slot, Writer, parse};
use crate::commands::{Args, Result, Txn};
use crate::record::JsonStep;
use crate::store::json::{Document, JsonValue, depth, to_text};

pub fn merge(tx: &mut Txn, mut args: Args) -> Result {
    let Target {
        key,
        path,
        mut budget,
    } = Target::take(&mut args)?;
    let text = args.bytes()?;
    let patch = parse(text)?;
    let document = tx.json(key)?;
    budget.allow_for(text.len() + document.map_or(0, Document::text_len));
    let root = document.map(Document::root);
    let mut places = places(root, &path, &mut budget)?;
    if places.is_empty() {
        tx.reply.null();
        return Ok(());
    }
    tx.reply.ok();
    if patch.as_object().is_none() {
        places.dedup_by(|(later, _), (earlier, _)| later.starts_with(earlier));
    }
    budget.spend_each(places.len(), value_cost(&patch))?;
    if places
        .windows(2)
        .any(|pair| pair[1].0.starts_with(&pair[0].0))
    {
        // From the inside out, so that each match is still there when its turn comes.
        let mut copy = root.cloned().map(Document::new);
        return places.into_iter().rev().try_for_each(|(path, _)| {
            Writer::on_copy(tx, key, &mut copy, &mut budget, |writer, root| {
                let old = follow(root.expect("it has matches"), &path);
                merge_into(writer, path, Slot::Taken(old), &patch)
            })
        });
    }
    let mut writer = Writer::new(tx, key, document, &mut budget);
    let mut removed = Vec::new();
    for (path, slot) in places {
        match (path.last(), slot) {
            // As it would if the patch of the enclosing object held it.
            (Some(JsonStep::Member(_)), Slot::Taken(_)) if patch.is_null() => removed.push(path),
            (_, Slot::NewMember(_)) if patch.is_null() => {}
            _ => merge_into(&mut writer, path, slot, &patch)?,
        }
    }
    remove_all(&mut writer, removed)
}

fn follow<'v>(root: &'v JsonValue, path: &[JsonStep]) -> &'v JsonValue {
    let found = path.iter().copied().try_fold(root, JsonValue::child);
    found.expect("the match is still there")
}

fn merge_into(writer: &mut Writer, path: Vec<JsonStep>, slot: Slot, patch: &JsonValue) -> Result {
    writer.budget.spend(path_cost(&path))?;
    let (Slot::Taken(JsonValue::Object(object)), JsonValue::Object(changes)) = (slot, patch) else {
        return writer.set(
            path,
            slot,
            &Json {
                text: to_text(&WithoutNulls(patch)),
                depth: depth(patch),
            },
        );
    };
    let removed = (changes.iter())
        .filter(|(name, change)| change.is_null() && object.contains(name))
        .map(|(name, _)| name);
    let removed = Vec::from_iter(removed);
    if !removed.is_empty() {
        writer.remove_members(path.clone(), object, &removed)?;
    }
    for (name, change) in changes.iter().filter(|(_, change)| !change.is_null()) {
        let slot = object
            .get(name)
            .map_or(Slot::NewMember(object), Slot::Taken);
        merge_into(
            writer,
            [&path[..], &[JsonStep::Member(name)]].concat(),
            slot,
            change,
        )?;
    }
    Ok(())
}

/// What a patch makes of anything but an object.
struct WithoutNulls<'v>(&'v JsonValue);

impl Serialize for WithoutNulls<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        let JsonValue::Object(changes) = self.0 else {
            return self.0.serialize(to);
        };
        let kept = changes.iter().filter(|(_, change)| !change.is_null());
        to.collect_map(kept.map(|(name, change)| (name, Self(change))))
    }
}
