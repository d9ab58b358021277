//! A patch changes one JSON value. Applying it returns the inverse patch, made of what it
//! displaced.

use std::mem;
use std::ops::Range;

use compact_str::CompactString;

use super::capacity::shrunk_capacity;
use super::object::RemovedMember;
use super::size::JsonSize;
use super::value::{JsonMember, JsonValue};
use crate::store::error::ApplyError;

/// A patch is an edit whose text has been parsed. Positions in it ascend, and those of `PutItems`
/// are where the items end up.
pub enum Patch {
    Replace(JsonValue),
    /// Replaces what a string has from this byte on.
    Tail(usize, CompactString),
    Splice(Range<usize>, Vec<JsonValue>),
    TakeItems(Vec<usize>),
    PutItems(Vec<(usize, JsonValue)>),
    /// Adds a member whose name the object lacks.
    AddMember(JsonMember),
    TakeMembers(Vec<CompactString>),
    /// Puts members back. They are listed in the order in which they were taken.
    PutMembers(Vec<RemovedMember<JsonValue>>),
}

impl Patch {
    /// Returns what the patch adds to the contents of its value.
    pub fn size(&self) -> JsonSize {
        match self {
            Self::Replace(value) => JsonSize::contents(value),
            Self::Tail(_, tail) => JsonSize::characters(tail),
            Self::Splice(_, items) => items.iter().map(JsonSize::of).sum(),
            Self::PutItems(items) => items.iter().map(|(_, item)| JsonSize::of(item)).sum(),
            Self::AddMember(member) => JsonSize::member(member),
            Self::PutMembers(taken) => taken
                .iter()
                .map(|removed| JsonSize::member(&removed.member))
                .sum(),
            Self::TakeItems(_) | Self::TakeMembers(_) => JsonSize::default(),
        }
    }

    /// Applies the patch, and returns its inverse. A patch that fails changes nothing.
    pub fn apply(self, target: &mut JsonValue) -> Result<Self, ApplyError> {
        Ok(match (self, target) {
            (Self::Replace(value), target) => Self::Replace(mem::replace(target, value)),
            (Self::Tail(start, tail), JsonValue::String(string)) => {
                let old = string[start..].into();
                string.truncate(start);
                string.push_str(&tail);
                if shrunk_capacity(string.len(), string.capacity()) < string.capacity() {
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
                Self::PutMembers(
                    names
                        .iter()
                        .filter_map(|name| members.remove(name))
                        .collect(),
                )
            }
            (Self::PutMembers(taken), JsonValue::Object(members)) => {
                let names = taken
                    .iter()
                    .map(|removed| removed.member.0.clone())
                    .collect();
                for removed in taken.into_iter().rev() {
                    members.restore(removed);
                }
                Self::TakeMembers(names)
            }
            _ => return Err(ApplyError::WrongType),
        })
    }
}
