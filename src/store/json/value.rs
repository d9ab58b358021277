//! A `JsonValue` is a node of a document. It takes three words, which also hold a string of up to
//! 24 bytes.

use compact_str::CompactString;
use serde::{Serialize, Serializer};
use serde_json::Number;

use super::array::CompactArray;
use super::object::{MapMember, OrderedMap};
use crate::record::JsonStep;

/// A JSON value is a scalar, an array or an object. Objects are equal whatever the order of their
/// members, and an integer never equals a double.
#[derive(Clone, Default, PartialEq)]
pub enum JsonValue {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    String(CompactString),
    Array(Array),
    Object(Object),
}

/// A JSON array is a sequence of values.
pub type Array = CompactArray<JsonValue>;

/// A JSON object keeps its members in the order in which they were added.
pub type Object = OrderedMap<JsonValue>;

/// A member of a JSON object is a name and a value.
pub type JsonMember = MapMember<JsonValue>;

const _: () = assert!(size_of::<JsonValue>() == 24);

impl JsonValue {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn as_number(&self) -> Option<&Number> {
        match self {
            Self::Number(number) => Some(number),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(string) => Some(string),
            _ => None,
        }
    }

    pub fn as_array(&self) -> Option<&Array> {
        match self {
            Self::Array(items) => Some(items),
            _ => None,
        }
    }

    pub fn as_object(&self) -> Option<&Object> {
        match self {
            Self::Object(members) => Some(members),
            _ => None,
        }
    }

    pub fn child_count(&self) -> usize {
        match self {
            Self::Array(items) => items.len(),
            Self::Object(members) => members.len(),
            _ => 0,
        }
    }

    /// Returns the items or members in order, each with the step that leads to it.
    pub fn children(&self) -> impl Iterator<Item = (JsonStep<'_>, &Self)> {
        let items = self.as_array().into_iter().flat_map(Array::iter);
        let members = self.as_object().into_iter().flat_map(Object::iter);
        let members = members.map(|(name, member)| (JsonStep::Member(name), member));
        (0..).map(JsonStep::Index).zip(items).chain(members)
    }

    pub fn child(&self, step: JsonStep) -> Option<&Self> {
        match step {
            JsonStep::Member(name) => self.as_object()?.get(name),
            JsonStep::Index(index) => self.as_array()?.get(index.try_into().ok()?),
        }
    }

    pub(super) fn child_mut(&mut self, step: JsonStep) -> Option<&mut Self> {
        match (self, step) {
            (Self::Object(members), JsonStep::Member(name)) => members.get_mut(name),
            (Self::Array(items), JsonStep::Index(index)) => items.get_mut(index.try_into().ok()?),
            _ => None,
        }
    }
}

impl Serialize for JsonValue {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => to.serialize_unit(),
            Self::Bool(yes) => to.serialize_bool(*yes),
            Self::Number(number) => number.serialize(to),
            Self::String(string) => to.serialize_str(string),
            Self::Array(items) => to.collect_seq(items.iter()),
            Self::Object(members) => to.collect_map(members.iter()),
        }
    }
}
