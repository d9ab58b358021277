//! Changes to one value. Each gives the patch that takes it back, made of what it displaced.

use std::mem;
use std::ops::Range;

use compact_str::CompactString;

use super::Value;
use super::object::{Member, Removed};
use super::size::{Size, shrunk};
use crate::store::apply::Misfit;

/// Positions ascend. Those of `PutItems` are where its items end up.
pub enum Patch {
    Replace(Value),
    /// Replaces what a string has from this byte on.
    Tail(usize, CompactString),
    Splice(Range<usize>, Vec<Value>),
    TakeItems(Vec<usize>),
    PutItems(Vec<(usize, Value)>),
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
    pub fn apply(self, target: &mut Value) -> Result<Self, Misfit> {
        Ok(match (self, target) {
            (Self::Replace(value), target) => Self::Replace(mem::replace(target, value)),
            (Self::Tail(start, tail), Value::String(string)) => {
                let old = string[start..].into();
                string.truncate(start);
                string.push_str(&tail);
                if shrunk(string.len(), string.capacity()) < string.capacity() {
                    *string = string.as_str().into();
                }
                Self::Tail(start, old)
            }
            (Self::Splice(range, new), Value::Array(items)) => {
                if range.start > range.end || range.end > items.len() {
                    return Err(Misfit::OutOfRange);
                }
                let filled = range.start..range.start + new.len();
                Self::Splice(filled, items.splice(range, new))
            }
            (Self::TakeItems(indexes), Value::Array(items)) => {
                let last = *indexes.last().ok_or(Misfit::Missing)?;
                if last >= items.len() || !indexes.is_sorted_by(|a, b| a < b) {
                    return Err(Misfit::OutOfRange);
                }
                Self::PutItems(items.take(&indexes))
            }
            (Self::PutItems(taken), Value::Array(items)) => {
                let indexes = taken.iter().map(|(index, _)| *index).collect();
                items.put(taken);
                Self::TakeItems(indexes)
            }
            (Self::AddMember(member), Value::Object(members)) => {
                let name = member.0.clone();
                members.push(member);
                Self::TakeMembers(vec![name])
            }
            (Self::TakeMembers(names), Value::Object(members)) => {
                if names.is_empty() || !names.iter().all(|name| members.contains(name)) {
                    return Err(Misfit::Missing);
                }
                Self::PutMembers(names.iter().filter_map(|it| members.remove(it)).collect())
            }
            (Self::PutMembers(taken), Value::Object(members)) => {
                let names = taken.iter().map(|it| it.member.0.clone()).collect();
                taken.into_iter().rev().for_each(|it| members.restore(it));
                Self::TakeMembers(names)
            }
            _ => return Err(Misfit::WrongType),
        })
    }
}
