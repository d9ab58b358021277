//! Changes to one value. Each gives the patch that takes it back, made of what it displaced.

use std::mem;
use std::ops::Range;

use compact_str::CompactString;

use super::JsonValue;
use super::object::{Member, Removed};
use super::size::{Size, shrunk};
use crate::store::apply::ApplyError;

/// Positions ascend. Those of `PutItems` are where its items end up.
pub enum Patch {
    Replace(JsonValue),
    /// Replaces what a string has from this byte on.
    Tail(usize, CompactString),
    Splice(Range<usize>, Vec<JsonValue>),
    TakeItems(Vec<usize>),
    PutItems(Vec<(usize, JsonValue)>),
    /// The object lacks the name.
    AddMember(Member),
    TakeMembers(Vec<CompactString>),
    /// In the order in which they were taken.
    PutMembers(Vec<Removed>),
}

impl Patch {
    /// What it adds to the contents of its value.
    pub fn size(&self) -> Size {
        match self {
            Self::Replace(value) => Size::contents(value),
            Self::Tail(_, tail) => Size::characters(tail),
            Self::Splice(_, items) => items.iter().map(Size::of).sum(),
            Self::PutItems(items) => items.iter().map(|(_, item)| Size::of(item)).sum(),
            Self::AddMember(member) => Size::member(member),
            Self::PutMembers(taken) => taken.iter().map(|it| Size::member(&it.member)).sum(),
            Self::TakeItems(_) | Self::TakeMembers(_) => Size::default(),
        }
    }

    /// Changes nothing if it fails.
    pub fn apply(self, target: &mut JsonValue) -> Result<Self, ApplyError> {
        Ok(match (self, target) {
            (Self::Replace(value), target) => Self::Replace(mem::replace(target, value)),
            (Self::Tail(start, tail), JsonValue::String(string)) => {
                let old = string[start..].into();
                string.truncate(start);
                string.push_str(&tail);
                if shrunk(string.len(), string.capacity()) < string.capacity() {
                    *string = string.as_str().into();
                }
                Self::Tail(start, old)
            }
            (Self::Splice(range, new), JsonValue::Array(items)) => {
                if range.start > range.end || range.end > items.len() {
                    return Err(ApplyError::OutOfRange);
                }
                let filled = range.start..range.start + new.len();
                Self::Splice(filled, items.splice(range, new))
            }
            (Self::TakeItems(indexes), JsonValue::Array(items)) => {
                let last = *indexes.last().ok_or(ApplyError::Missing)?;
                if last >= items.len() || !indexes.is_sorted_by(|a, b| a < b) {
                    return Err(ApplyError::OutOfRange);
                }
                Self::PutItems(items.take(&indexes))
            }
            (Self::PutItems(taken), JsonValue::Array(items)) => {
                let indexes = taken.iter().map(|(index, _)| *index).collect();
                items.put(taken);
                Self::TakeItems(indexes)
            }
            (Self::AddMember(member), JsonValue::Object(members)) => {
                let name = member.0.clone();
                members.push(member);
                Self::TakeMembers(vec![name])
            }
            (Self::TakeMembers(names), JsonValue::Object(members)) => {
                if names.is_empty() || !names.iter().all(|name| members.contains(name)) {
                    return Err(ApplyError::Missing);
                }
                Self::PutMembers(names.iter().filter_map(|it| members.remove(it)).collect())
            }
            (Self::PutMembers(taken), JsonValue::Object(members)) => {
                let names = taken.iter().map(|it| it.member.0.clone()).collect();
                taken.into_iter().rev().for_each(|it| members.restore(it));
                Self::TakeMembers(names)
            }
            _ => return Err(ApplyError::WrongType),
        })
    }
}
