//! Changes to one value. Each gives the patch that takes it back, made of what it displaced.

use std::mem;
use std::ops::Range;

use foldhash::HashSet;
use serde_json::{Map, Value};

use super::size::{Size, object_of, room_for};
use crate::store::apply::Misfit;

type Member = (String, Value);

/// Positions ascend. Those of a `Put` are where its children end up.
pub enum Patch {
    Replace(Value),
    /// Replaces what a string has from this byte on.
    Tail(usize, String),
    Splice(Range<usize>, Vec<Value>),
    TakeItems(Vec<usize>),
    PutItems(Vec<(usize, Value)>),
    TakeMembers(Vec<String>),
    PutMembers(Vec<(usize, Member)>),
}

impl Patch {
    /// What it adds to the contents of its value.
    pub fn size(&self) -> Size {
        match self {
            Self::Replace(value) => Size::contents(value),
            Self::Tail(_, tail) => Size::characters(tail),
            Self::Splice(_, items) => items.iter().map(Size::of).sum(),
            Self::PutItems(items) => items.iter().map(|(_, item)| Size::of(item)).sum(),
            Self::PutMembers(members) => (members.iter())
                .map(|(_, (name, value))| Size::member(name, value))
                .sum(),
            Self::TakeItems(_) | Self::TakeMembers(_) => Size::default(),
        }
    }

    /// Changes nothing if it fails.
    pub fn apply(self, target: &mut Value) -> Result<Self, Misfit> {
        let inverse = match (self, &mut *target) {
            (Self::Replace(value), target) => Self::Replace(mem::replace(target, value)),
            (Self::Tail(start, tail), Value::String(string)) => {
                let old = string[start..].into();
                string.replace_range(start.., &tail);
                Self::Tail(start, old)
            }
            (Self::Splice(range, new), Value::Array(items)) => {
                items.get(range.clone()).ok_or(Misfit::OutOfRange)?;
                let filled = range.start..range.start + new.len();
                Self::Splice(filled, items.splice(range, new).collect())
            }
            (Self::TakeItems(indexes), Value::Array(items)) => take_items(items, indexes)?,
            (Self::PutItems(new), Value::Array(items)) => {
                let (indexes, first) = (new.iter().map(|(index, _)| *index).collect(), new[0].0);
                let rest = items.split_off(first);
                items.extend(interleave(first, rest, new));
                Self::TakeItems(indexes)
            }
            (Self::TakeMembers(names), Value::Object(members)) => take_members(members, &names)?,
            (Self::PutMembers(new), Value::Object(members)) => put_members(members, new),
            _ => return Err(Misfit::WrongType),
        };
        match target {
            Value::Array(items) if items.len() < items.capacity() / 4 => items.shrink_to_fit(),
            Value::String(text) if text.len() < text.capacity() / 4 => text.shrink_to_fit(),
            _ => {}
        }
        Ok(inverse)
    }
}

fn take_items(items: &mut Vec<Value>, indexes: Vec<usize>) -> Result<Patch, Misfit> {
    let (&first, &last) = indexes.first().zip(indexes.last()).ok_or(Misfit::Missing)?;
    if last >= items.len() || !indexes.is_sorted_by(|a, b| a < b) {
        return Err(Misfit::OutOfRange);
    }
    let (mut wanted, mut positions) = (indexes.iter().copied().peekable(), first..);
    let taken = items.extract_if(first..=last, |_| {
        let position = positions.next();
        wanted.next_if(|index| Some(*index) == position).is_some()
    });
    Ok(Patch::PutItems(
        indexes.iter().copied().zip(taken).collect(),
    ))
}

fn take_members(members: &mut Map<String, Value>, names: &[String]) -> Result<Patch, Misfit> {
    let wanted: HashSet<_> = names.iter().collect();
    if wanted.is_empty() || !names.iter().all(|name| members.contains_key(name)) {
        return Err(Misfit::Missing);
    }
    let (room, mut taken) = (room_for(members.len()), Vec::new());
    if let [name] = names {
        // From the back, the search passes only the members that have to move anyway.
        let position = members.keys().rposition(|other| other == name);
        taken.extend(position.zip(members.shift_remove_entry(name)));
    } else {
        let mut position = 0;
        members.retain(|name, value| {
            let is_wanted = wanted.contains(name);
            if is_wanted {
                taken.push((position, (name.clone(), value.take())));
            }
            position += 1;
            !is_wanted
        });
    }
    if room_for(members.len()) < room {
        *members = object_of(members.len(), mem::take(members));
    }
    Ok(Patch::PutMembers(taken))
}

fn put_members(members: &mut Map<String, Value>, new: Vec<(usize, Member)>) -> Patch {
    let names = new.iter().map(|(_, (name, _))| name.clone()).collect();
    match <[_; 1]>::try_from(new) {
        Ok([(position, (name, value))]) => _ = members.shift_insert(position, name, value),
        Err(new) => {
            let len = members.len() + new.len();
            *members = object_of(len, interleave(0, mem::take(members), new));
        }
    }
    Patch::TakeMembers(names)
}

/// The children from position `first` on, with `old` filling the gaps between `new`.
fn interleave<T>(
    first: usize,
    old: impl IntoIterator<Item = T>,
    new: Vec<(usize, T)>,
) -> impl Iterator<Item = T> {
    let (mut old, mut new) = (old.into_iter(), new.into_iter().peekable());
    (first..).map_while(move |position| {
        let due = new.next_if(|(at, _)| *at == position);
        due.map(|(_, child)| child).or_else(|| old.next())
    })
}
