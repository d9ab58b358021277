//! The expressions of a filter, and how their values compare.

use super::path::Segment;
use super::pattern::Pattern;
use crate::store::json::Value;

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
    Literal(Value),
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

    /// Only numbers and strings can be less than one another. Of two values of another type, each is
    /// greater if they differ.
    pub fn holds(self, left: Option<&Value>, right: Option<&Value>) -> bool {
        let (is_same_type, is_less, is_equal) = match (left, right) {
            (Some(Value::Number(left)), Some(Value::Number(right))) => {
                let (left, right) = (left.as_f64(), right.as_f64());
                (true, left < right, left == right)
            }
            (Some(Value::String(left)), Some(Value::String(right))) => {
                (true, left < right, left == right)
            }
            (Some(left), Some(right)) => {
                let is_same_type = std::mem::discriminant(left) == std::mem::discriminant(right);
                (is_same_type, false, left == right)
            }
            (left, right) => (false, false, left.is_none() && right.is_none()),
        };
        match self {
            Self::Equal => is_equal,
            Self::NotEqual => !is_equal,
            Self::Less => is_less,
            Self::LessOrEqual => is_same_type && (is_less || is_equal),
            Self::Greater => is_same_type && !is_less && !is_equal,
            Self::GreaterOrEqual => is_same_type && !is_less,
        }
    }
}
