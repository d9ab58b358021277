//! Edits of JSON documents become RedisJSON commands.

use super::builder::CommandBuilder;
use crate::record::{JsonEdit, JsonStep, json_path};
use crate::store::json::{Array, parse};

/// The longest list of selectors in one command. It is well within the limit on one pair of
/// brackets in a path.
const UNION_BYTES_MAX: usize = 32 << 10;
/// The longest slice in one command. It is well within the limit on one command's matches.
const SLICE_ITEMS_MAX: usize = 1 << 15;

pub fn effects<'a>(key: &'a [u8], edit: &JsonEdit<'a>) -> Vec<CommandBuilder<'a>> {
    let path = json_path(edit.path());
    let at_path = |name| CommandBuilder::new(name).bytes(key).display(&path);
    let delete = |selectors: String| {
        let start = CommandBuilder::new("JSON.DEL").bytes(key);
        start.display(format_args!("{path}[{selectors}]"))
    };
    match edit {
        JsonEdit::Set { value, .. } => vec![at_path("JSON.SET").bytes(value)],
        JsonEdit::Remove { children, .. } => unions(children).into_iter().map(delete).collect(),
        JsonEdit::Insert { index, items, .. } => {
            // An op with anything but an array was never applied.
            let items = parse(items).unwrap_or_default();
            let start = at_path("JSON.ARRINSERT").display(index);
            let items = items.as_array().into_iter().flat_map(Array::iter);
            vec![items.fold(start, CommandBuilder::display)]
        }
        JsonEdit::Cut { start, end, .. } => {
            // No document has more items than this.
            let [start, end] = [start, end].map(|index| *index.min(&u32::MAX.into()) as usize);
            let slice = |first: usize| format!("{first}:{}", end.min(first + SLICE_ITEMS_MAX));
            let firsts = (start..end).step_by(SLICE_ITEMS_MAX).rev();
            firsts.map(slice).map(delete).collect()
        }
        JsonEdit::Append { suffix, .. } => vec![at_path("JSON.STRAPPEND").bytes(suffix)],
    }
}

/// Returns lists of selectors, last child first, so that deleting one list shifts no index in the
/// next.
fn unions(children: &[JsonStep]) -> Vec<String> {
    let mut unions: Vec<String> = Vec::new();
    for selector in children.iter().rev().map(JsonStep::to_string) {
        match unions.last_mut() {
            Some(union) if union.len() + selector.len() < UNION_BYTES_MAX => {
                union.extend([",", &selector]);
            }
            _ => unions.push(selector),
        }
    }
    unions
}
