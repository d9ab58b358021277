//! A JSONPath parses into segments and selectors. A filter selector holds an expression, whose
//! queries have segments of their own.

use std::cmp::Ordering;

use super::pattern::FilterRegex;
use crate::store::json::JsonValue;

/// One step of a path, such as `.name`, `[0, 1]` or `..*`.
pub struct PathSegment {
    pub is_descendant: bool,
    pub selectors: Vec<Selector>,
}

/// A rule that picks children of an array or an object.
pub enum Selector {
    Name(String),
    Index(i64),
    Wildcard,
    Slice(Box<Slice>),
    Filter(FilterExpr),
}

/// Every `step`th item from `start` up to, but excluding, `end`. A negative bound counts from the
/// end.
pub struct Slice {
    pub start: Option<i64>,
    pub end: Option<i64>,
    pub step: i64,
}

impl Slice {
    /// Returns the indexes that the slice selects in an array of `len` items.
    pub fn indexes(&self, len: i64) -> impl Iterator<Item = i64> {
        let step = self.step;
        let (first, past_last) = if step < 0 { (len - 1, -1) } else { (0, len) };
        let within = |bound: i64| {
            let index = if bound < 0 { bound + len } else { bound };
            index.clamp(first.min(past_last), first.max(past_last))
        };
        let end = self.end.map_or(past_last, within);
        let all = std::iter::successors(Some(self.start.map_or(first, within)), move |index| {
            Some(index + step)
        });
        all.take_while(move |index| (end - index) * step.signum() > 0)
    }
}

impl PathSegment {
    /// Returns whether the segment selects at most one child, by name or by index.
    pub fn is_plain(&self) -> bool {
        !self.is_descendant
            && matches!(self.selectors[..], [Selector::Name(_) | Selector::Index(_)])
    }
}

/// A filter's expression, which is true or false of a value.
pub enum FilterExpr {
    Any(Vec<Self>),
    All(Vec<Self>),
    Not(Box<Self>),
    Exists(FilterQuery),
    Compare(Box<(Operand, Comparison, Operand)>),
    /// A call of `match` or `search`. A pattern that does not compile finds nothing.
    Regex(Box<(Operand, Option<FilterRegex>)>),
}

/// A path inside a filter.
pub struct FilterQuery {
    /// Whether the query starts at the root `$`, rather than at the value `@` that is being tested.
    pub is_absolute: bool,
    pub segments: Vec<PathSegment>,
}

/// A term in a filter that evaluates to one value, or to nothing.
pub enum Operand {
    Literal(JsonValue),
    /// The match of a query, if it has exactly one.
    Only(FilterQuery),
    Count(FilterQuery),
    Length(Box<Self>),
}

/// A comparison operator in a filter.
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
    /// The operators by their spelling. A longer sign comes before any sign that is its prefix.
    pub const BY_SIGN: [(&str, Self); 6] = [
        ("==", Self::Equal),
        ("!=", Self::NotEqual),
        ("<=", Self::LessOrEqual),
        (">=", Self::GreaterOrEqual),
        ("<", Self::Less),
        (">", Self::Greater),
    ];

    /// Compares two values. Only two numbers or two strings have an order, and two missing values
    /// are equal.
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
