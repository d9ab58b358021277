//! The expressions of a filter, and how their values compare.

use std::cmp::Ordering;

use super::path::Segment;
use super::pattern::Pattern;
use crate::store::json::JsonValue;

/// What is true or false of a value.
pub enum Test {
    Any(Vec<Self>),
    All(Vec<Self>),
    Not(Box<Self>),
    Exists(Query),
    Compare(Box<(Operand, Comparison, Operand)>),
    /// `match` or `search`. A pattern that does not compile finds nothing.
    Regex(Box<(Operand, Option<Pattern>)>),
}

/// A path inside a filter.
pub struct Query {
    /// It starts at the root `$`, and not at the value `@` that is being tested.
    pub is_absolute: bool,
    pub segments: Vec<Segment>,
}

/// What gives one value, or nothing.
pub enum Operand {
    Literal(JsonValue),
    /// The match of a query, if it has exactly one.
    Only(Query),
    Count(Query),
    Length(Box<Self>),
}

#[derive(Clone, Copy)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    /// Longer ones come before their prefixes.
    pub const BY_SIGN: [(&str, Self); 6] = [
        ("==", Self::Equal),
        ("!=", Self::NotEqual),
        ("<=", Self::LessOrEqual),
        (">=", Self::GreaterOrEqual),
        ("<", Self::Less),
        (">", Self::Greater),
    ];

    /// Only two numbers or two strings have an order. Two missing values are equal.
    pub fn holds(self, left: Option<&JsonValue>, right: Option<&JsonValue>) -> bool {
        let order = match (left, right) {
            (Some(JsonValue::Number(left)), Some(JsonValue::Number(right))) => {
                left.as_f64().partial_cmp(&right.as_f64())
            }
            (Some(JsonValue::String(left)), Some(JsonValue::String(right))) => {
                left.partial_cmp(right)
            }
            (left, right) => (left == right).then_some(Ordering::Equal),
        };
        match self {
            Self::Equal => order.is_some_and(Ordering::is_eq),
            Self::NotEqual => !order.is_some_and(Ordering::is_eq),
            Self::Less => order.is_some_and(Ordering::is_lt),
            Self::LessOrEqual => order.is_some_and(Ordering::is_le),
            Self::Greater => order.is_some_and(Ordering::is_gt),
            Self::GreaterOrEqual => order.is_some_and(Ordering::is_ge),
        }
    }
}
