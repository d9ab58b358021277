//! `INCRBYFLOAT` and `HINCRBYFLOAT` add in extended precision, as Redis does.
//!
//! Redis adds in C's `long double` and prints 17 decimals, which is why 0.1 + 0.2 gives 0.3. This
//! module emulates the 80-bit format of x86-64 in software, whatever the processor.

use rustc_apfloat::ieee::{Quad, X87DoubleExtended};
use rustc_apfloat::{Float as _, FloatConvert, Round, Status};

/// The longest text of a number, as in Redis. The limit leaves room for every digit of the largest
/// number.
const TEXT_BYTES_MAX: usize = 5119;
const DECIMALS: usize = 17;
const DECIMAL_SCALE: u128 = 10u128.pow(DECIMALS as u32);

/// An 80-bit floating-point number that is never NaN.
#[derive(Clone, Copy)]
pub struct Float(X87DoubleExtended);

impl Float {
    pub const ZERO: Self = Self(X87DoubleExtended::ZERO);

    /// Accepts decimals and infinities, but neither NaN nor a number that is out of range.
    pub fn parse(text: &[u8]) -> Option<Self> {
        if text.len() > TEXT_BYTES_MAX {
            return None;
        }
        let text = str::from_utf8(text).ok()?;
        // The standard library checks the syntax, because the parser of `rustc_apfloat` is lax.
        let approximate: f64 = text
            .parse()
            .ok()
            .filter(|approximate: &f64| !approximate.is_nan())?;
        if !text.bytes().any(|byte| byte.is_ascii_digit()) {
            let infinity = X87DoubleExtended::INFINITY;
            return Some(Self(if approximate < 0.0 {
                -infinity
            } else {
                infinity
            }));
        }
        let parsed = X87DoubleExtended::from_str_r(text, Round::NearestTiesToEven).ok()?;
        let has_underflowed = parsed.value.is_zero() && parsed.status.contains(Status::INEXACT);
        (parsed.value.is_finite() && !has_underflowed).then_some(Self(parsed.value))
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// Returns the sum as the text to store, or `None` if the sum is infinite or NaN.
    pub fn add_to_text(self, other: Self) -> Option<String> {
        let sum = Self((self.0 + other.0).value);
        sum.is_finite().then(|| sum.to_text())
    }

    /// Formats the number with no exponent, no zeros at the end of a fraction, and no sign on zero.
    fn to_text(self) -> String {
        // A quad holds this product exactly, so the only rounding is the one to an integer.
        let magnitude: Quad = self.0.abs().convert(&mut false).value;
        let scaled = (magnitude * Quad::from_u128(DECIMAL_SCALE).value).value;
        let units = scaled.to_u128_r(128, Round::NearestTiesToEven, &mut false);
        if units.status.contains(Status::INVALID_OP) {
            // A number this large is whole. Width and precision allow that many zeros and digits.
            return format!("{:TEXT_BYTES_MAX$.TEXT_BYTES_MAX$}", self.0);
        }
        let is_negative = self.0.is_negative() && units.value > 0;
        let sign = if is_negative { "-" } else { "" };
        let whole = units.value / DECIMAL_SCALE;
        let fraction = units.value % DECIMAL_SCALE;
        let mut text = format!("{sign}{whole}.{fraction:0DECIMALS$}");
        text.truncate(text.trim_end_matches('0').trim_end_matches('.').len());
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(a: &str, b: &str) -> Option<String> {
        let parse = |text: &str| Float::parse(text.as_bytes()).expect(text);
        parse(a).add_to_text(parse(b))
    }

    #[test]
    fn sums_read_as_in_redis() {
        for (a, b, expected) in [
            ("0.1", "0.2", "0.3"),
            ("10.50", "+.1", "10.6"),
            ("5.0e3", "2.E2", "5200"),
            ("1", "-2.25", "-1.25"),
            ("1000", "0.1", "1000.09999999999999998"),
            ("9007199254740992", "1", "9007199254740993"),
            ("0", "1e-17", "0.00000000000000001"),
            ("0", "-1e-30", "0"),
            ("0", "0.000003814697265625", "0.00000381469726562"),
            ("0", "1e22", "10000000000000000000000"),
            ("0", "-1e30", "-1000000000000000000024696061952"),
        ] {
            assert_eq!(sum(a, b).as_deref(), Some(expected), "{a} + {b}");
        }
    }

    #[test]
    fn the_largest_sums_can_be_read_back() {
        let text = sum("1e4932", "0").unwrap();
        assert_eq!(text.len(), 4933);
        assert_eq!(sum(&text, "-1e4932").as_deref(), Some("0"));
    }

    #[test]
    fn sums_that_are_not_finite_have_no_text() {
        for (a, b) in [("1", "inf"), ("-Infinity", "+INF"), ("1e4932", "1e4932")] {
            assert_eq!(sum(a, b), None, "{a} + {b}");
        }
    }

    #[test]
    fn malformed_and_out_of_range_numbers_are_refused() {
        let too_long = "0".repeat(TEXT_BYTES_MAX + 1);
        let malformed = ["", "-", ".", "1e", " 1", "1 ", "1x", "nan", &too_long];
        let out_of_range = ["1e5000", "1e-5000", "1e99999999999", "1e-99999999999"];
        for text in malformed.into_iter().chain(out_of_range) {
            assert!(Float::parse(text.as_bytes()).is_none(), "{text:?}");
        }
    }
}
