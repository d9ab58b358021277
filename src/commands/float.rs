//! The arithmetic of `INCRBYFLOAT` and `HINCRBYFLOAT`.

use crate::resp::parse_f64;

#[derive(Clone, Copy)]
pub struct Float(f64);

impl Float {
    pub const ZERO: Self = Self(0.0);

    pub fn parse(text: &[u8]) -> Option<Self> {
        parse_f64(text).map(Self)
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// The sum as the text to store, unless it is infinite or NaN.
    pub fn add_to_text(self, other: Self) -> Option<String> {
        let sum = self.0 + other.0;
        sum.is_finite().then(|| sum.to_string())
    }
}
