//! `cjson` writes numbers as C's `printf` does, and reads them as C's `strtod` does.

use std::io::Write;

use crate::resp::parse_f64;

/// Appends a finite number as `%.{precision}g` would, for a precision of 1 to 14.
pub fn write(output: &mut Vec<u8>, number: f64, precision: usize) {
    if number.is_sign_negative() {
        output.push(b'-');
    }
    let magnitude = number.abs();
    let whole = magnitude as u64;
    if whole as f64 == magnitude && whole < 10u64.pow(precision as u32) {
        return output.extend_from_slice(itoa::Buffer::new().format(whole).as_bytes());
    }
    let scientific = format!("{magnitude:.*e}", precision - 1);
    let (mantissa, exponent) = scientific.split_once('e').expect("has an exponent");
    let exponent: i32 = exponent.parse().expect("an exponent is an integer");
    let mantissa = mantissa.trim_end_matches('0').trim_end_matches('.');
    let (first, rest) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let places = exponent.unsigned_abs() as usize;
    let written = if exponent < -4 || exponent >= precision as i32 {
        write!(output, "{mantissa}e{exponent:+03}")
    } else if exponent < 0 {
        write!(output, "0.{first:0>places$}{rest}")
    } else if places < rest.len() {
        write!(output, "{first}{}.{}", &rest[..places], &rest[places..])
    } else {
        write!(output, "{first}{rest:0<places$}")
    };
    written.expect("writing to a vector cannot fail");
}

/// Returns whether `text` starts with one of the forms that C reads and JSON forbids.
pub fn is_invalid(text: &[u8]) -> bool {
    match text.strip_prefix(b"-").unwrap_or(text) {
        [b'0', b'x' | b'X' | b'0'..=b'9', ..] => true,
        rest => text.starts_with(b"+") || starts_with(rest, b"inf") || starts_with(rest, b"nan"),
    }
}

/// Returns the number that `text` starts with, and the length of its text.
pub fn read(text: &[u8]) -> Option<(f64, usize)> {
    let sign_len = usize::from(matches!(text.first(), Some(b'+' | b'-')));
    let (magnitude, len) = read_unsigned(&text[sign_len..])?;
    let number = if text[0] == b'-' {
        -magnitude
    } else {
        magnitude
    };
    Some((number, sign_len + len))
}

fn read_unsigned(text: &[u8]) -> Option<(f64, usize)> {
    if starts_with(text, b"0x")
        && let Some(len) = numeral_len(&text[2..], u8::is_ascii_hexdigit, b"p")
    {
        return Some((parse_f64(&text[..2 + len])?, 2 + len));
    }
    if let Some(len) = numeral_len(text, u8::is_ascii_digit, b"e") {
        return Some((str::from_utf8(&text[..len]).ok()?.parse().ok()?, len));
    }
    if starts_with(text, b"inf") {
        return Some((
            f64::INFINITY,
            if starts_with(text, b"infinity") { 8 } else { 3 },
        ));
    }
    starts_with(text, b"nan").then(|| {
        let end = skip(text, 4, |byte| {
            byte.is_ascii_alphanumeric() || *byte == b'_'
        });
        let has_payload = text.get(3) == Some(&b'(') && text.get(end) == Some(&b')');
        (f64::NAN, if has_payload { end + 1 } else { 3 })
    })
}

fn numeral_len(text: &[u8], is_digit: impl Fn(&u8) -> bool, exponent_mark: &[u8]) -> Option<usize> {
    let whole_len = skip(text, 0, &is_digit);
    let has_point = text.get(whole_len) == Some(&b'.');
    let len = skip(text, whole_len + usize::from(has_point), &is_digit);
    if len == usize::from(has_point) {
        return None;
    }
    if !starts_with(&text[len..], exponent_mark) {
        return Some(len);
    }
    let digits_start = len + 1 + usize::from(matches!(text.get(len + 1), Some(b'+' | b'-')));
    let end = skip(text, digits_start, u8::is_ascii_digit);
    Some(if end > digits_start { end } else { len })
}

fn skip(text: &[u8], start: usize, accepts: impl Fn(&u8) -> bool) -> usize {
    let accepted = text.iter().skip(start).take_while(|byte| accepts(byte));
    start + accepted.count()
}

fn starts_with(text: &[u8], word: &[u8]) -> bool {
    text.get(..word.len())
        .is_some_and(|start| start.eq_ignore_ascii_case(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_print_as_in_c() {
        let lua = mlua::Lua::new();
        let printf: mlua::Function = lua.load("string.format").eval().unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let number = match random.u8(..3) {
                0 => f64::from_bits(random.u64(..f64::INFINITY.to_bits())),
                1 => f64::from(random.i16(..)) / 16.0,
                _ => f64::from(random.i16(..)) * 10f64.powi(random.i32(-12..14)),
            };
            let precision = random.usize(1..=14);
            let expected: String = printf.call((format!("%.{precision}g"), number)).unwrap();
            let mut output = Vec::new();
            write(&mut output, number, precision);
            assert_eq!(str::from_utf8(&output), Ok(&*expected), "{number}");
        }
    }
}
