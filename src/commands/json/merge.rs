//! `JSON.MERGE` applies a merge patch, as in RFC 7396. Only the difference that the patch makes is
//! logged.

use serde::{Serialize, Serializer};

use super::budget::{path_cost, value_cost};
use super::key_path::KeyPath;
use super::remove::remove_all;
use super::set::placements;
use super::writer::{DocumentWriter, JsonText, WriteSite, parse};
use crate::commands::{Args, Result, Txn};
use crate::record::JsonStep;
use crate::store::json::{Document, JsonValue, depth, to_text};

pub fn merge(tx: &mut Txn, mut args: Args) -> Result {
    let KeyPath {
        key,
        path,
        mut budget,
    } = KeyPath::take(&mut args)?;
    let text = args.bytes()?;
    let patch = parse(text)?;
    let document = tx.json(key)?;
    budget.allow_for(text.len() + document.map_or(0, Document::text_len));
    let root = document.map(Document::root);
    let mut placements = placements(root, &path, &mut budget)?;
    if placements.is_empty() {
        tx.reply.null();
        return Ok(());
    }
    tx.reply.ok();
    if patch.as_object().is_none() {
        placements.dedup_by(|(later, _), (earlier, _)| later.starts_with(earlier));
    }
    budget.spend_each(placements.len(), value_cost(&patch))?;
    if placements
        .windows(2)
        .any(|pair| pair[1].0.starts_with(&pair[0].0))
    {
        // Inner matches are patched first, so that each match still exists when its turn comes.
        let mut copy = root.cloned().map(Document::new);
        for (path, _) in placements.into_iter().rev() {
            DocumentWriter::on_copy(tx, key, &mut copy, &mut budget, |writer, root| {
                let old = follow(root.expect("it has matches"), &path);
                merge_into(writer, path, WriteSite::Existing(old), &patch)
            })?;
        }
        return Ok(());
    }
    let mut writer = DocumentWriter::new(tx, key, document, &mut budget);
    let mut removed = Vec::new();
    for (path, site) in placements {
        match (path.last(), site) {
            // A null patch removes a member, as it would inside a patch of the enclosing object.
            (Some(JsonStep::Member(_)), WriteSite::Existing(_)) if patch.is_null() => {
                removed.push(path)
            }
            (_, WriteSite::NewMember(_)) if patch.is_null() => {}
            _ => merge_into(&mut writer, path, site, &patch)?,
        }
    }
    remove_all(&mut writer, removed)
}

fn follow<'v>(root: &'v JsonValue, path: &[JsonStep]) -> &'v JsonValue {
    let found = path.iter().copied().try_fold(root, JsonValue::child);
    found.expect("the match is still there")
}

fn merge_into(
    writer: &mut DocumentWriter,
    path: Vec<JsonStep>,
    site: WriteSite,
    patch: &JsonValue,
) -> Result {
    writer.budget.spend(path_cost(&path))?;
    let (WriteSite::Existing(JsonValue::Object(object)), JsonValue::Object(changes)) =
        (site, patch)
    else {
        return writer.set(
            path,
            site,
            &JsonText {
                text: to_text(&WithoutNulls(patch)),
                depth: depth(patch),
            },
        );
    };
    let removed = changes
        .iter()
        .filter(|(name, change)| change.is_null() && object.contains(name))
        .map(|(name, _)| name);
    let removed = Vec::from_iter(removed);
    if !removed.is_empty() {
        writer.remove_members(path.clone(), object, &removed)?;
    }
    for (name, change) in changes.iter().filter(|(_, change)| !change.is_null()) {
        let site = object
            .get(name)
            .map_or(WriteSite::NewMember(object), WriteSite::Existing);
        merge_into(
            writer,
            [&path[..], &[JsonStep::Member(name)]].concat(),
            site,
            change,
        )?;
    }
    Ok(())
}

/// A patch serialized without its null members, which is the result of applying it to anything but
/// an object.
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
