//! Numbers as Redis reads and writes them.

use std::io::Write;

/// Accepts only the form in which Redis would print the number: no `+`, space or leading zero.
#[inline]
pub fn parse_i64(text: &[u8]) -> Option<i64> {
    match text {
        [b'0'] => Some(0),
        [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => str::from_utf8(text).ok()?.parse().ok(),
        _ => None,
    }
}

/// Accepts `inf` and `-inf`, but neither NaN nor a number that a double cannot hold.
pub fn parse_f64(text: &[u8]) -> Option<f64> {
    let text = str::from_utf8(text).ok()?;
    let number: f64 = text.parse().ok()?;
    let has_digits = || {
        let mut mantissa = text.bytes().take_while(|byte| !b"eE".contains(byte));
        mantissa.any(|byte| matches!(byte, b'1'..=b'9'))
    };
    let out_of_range = (number.is_infinite() || number == 0.0) && has_digits();
    (!number.is_nan() && !out_of_range).then_some(number)
}

/// The shortest text that reads back as `number`, with an exponent where Redis uses one.
pub fn format_f64(number: f64, buffer: &mut [u8; 48]) -> &[u8] {
    fn print(buffer: &mut [u8; 48], text: std::fmt::Arguments) -> usize {
        let mut rest = &mut buffer[..];
        rest.write_fmt(text).expect("a double fits the buffer");
        48 - rest.len()
    }

    let is_whole = number.fract() == 0.0 && number.abs() <= (1u64 << 62) as f64;
    let len = if number == 0.0 || !number.is_finite() {
        print(buffer, format_args!("{number}"))
    } else if is_whole {
        print(buffer, format_args!("{}", number as i64))
    } else {
        let mut scientific = [0; 48];
        let len = print(&mut scientific, format_args!("{number:e}"));
        let scientific = str::from_utf8(&scientific[..len]).expect("digits are ASCII");
        let (mantissa, exponent) = scientific
            .split_once('e')
            .expect("`{:e}` prints an exponent");
        let exponent: i32 = exponent.parse().expect("an exponent is an integer");
        let digits = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
        let last_digit_place = exponent - digits + 1;
        let is_plain = match last_digit_place {
            0.. => exponent < digits + 7,
            place => place > -7 || exponent.abs() < 4,
        };
        if is_plain {
            print(buffer, format_args!("{number}"))
        } else {
            print(buffer, format_args!("{mantissa}e{exponent:+}"))
        }
    };
    &buffer[..len]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_have_one_spelling() {
        assert_eq!(parse_i64(b"-9223372036854775808"), Some(i64::MIN));
        for text in ["", "-", "+1", "01", "-0", " 1", "1 ", "9223372036854775808"] {
            assert_eq!(parse_i64(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn floats_out_of_range_are_refused() {
        assert_eq!(parse_f64(b"-inf"), Some(f64::NEG_INFINITY));
        assert_eq!(parse_f64(b"0e5"), Some(0.0));
        for text in ["", "nan", "1e999", "1e-999", " 1", "1x"] {
            assert_eq!(parse_f64(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn doubles_print_as_in_redis() {
        for text in [
            "0", "3", "-1.25", "inf", "-inf", "1e+30", "0.000001", "1e-7",
        ] {
            let printed = format_f64(text.parse().unwrap(), &mut [0; 48]).to_vec();
            assert_eq!(printed, text.as_bytes());
        }
    }
}
