//! These functions read and write numbers exactly as Redis does.

/// Accepts only the form in which Redis would print the number: no `+`, space or leading zero.
#[inline]
pub fn parse_i64(text: &[u8]) -> Option<i64> {
    match text {
        [b'0'] => Some(0),
        [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => str::from_utf8(text).ok()?.parse().ok(),
        _ => None,
    }
}

/// Accepts `inf`, `-inf` and C's hexadecimal form, but neither NaN nor a number that a double
/// cannot hold.
pub fn parse_f64(text: &[u8]) -> Option<f64> {
    let text = str::from_utf8(text).ok()?;
    let Ok(number) = text.parse::<f64>() else {
        return parse_hexadecimal(text);
    };
    let has_digits = || {
        let mut mantissa = text.bytes().take_while(|byte| !b"eE".contains(byte));
        mantissa.any(|byte| matches!(byte, b'1'..=b'9'))
    };
    let out_of_range = (number.is_infinite() || number == 0.0) && has_digits();
    (!number.is_nan() && !out_of_range).then_some(number)
}

/// Reads the likes of `0x10` and `-0x1.8p3`, with up to 128 significant bits.
#[cold]
fn parse_hexadecimal(text: &str) -> Option<f64> {
    let sign = if text.starts_with('-') { -1.0 } else { 1.0 };
    let text = text.strip_prefix(['+', '-']).unwrap_or(text);
    let text = text.strip_prefix('0')?.strip_prefix(['x', 'X'])?;
    let (mantissa, exponent) = text.split_once(['p', 'P']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    let bits = u128::from_str_radix(&digits, 16).ok();
    let bits = bits.filter(|_| !digits.starts_with('+'))?;
    let exponent = i64::from(exponent.parse::<i32>().ok()?) - 4 * fraction.len() as i64;
    // The power is applied in two steps, since it may be out of range where the product is not.
    let [first, second] = [exponent / 2, exponent - exponent / 2]
        .map(|half| 2f64.powi(half.clamp(-1000, 1000) as i32));
    let number = sign * bits as f64 * first * second;
    (number.is_finite() && (number != 0.0 || bits == 0)).then_some(number)
}

/// Returns the shortest text that reads back as `number`, with an exponent where Redis uses one.
pub fn format_f64(number: f64, buffer: &mut [u8; 48]) -> &[u8] {
    let mut text = Text { buffer, len: 0 };
    if number.is_sign_negative() {
        text.push(b"-");
    }
    let magnitude = number.abs();
    let whole = magnitude as i64;
    if whole as f64 == magnitude && whole <= 1 << 62 {
        text.push(itoa::Buffer::new().format(whole).as_bytes());
    } else if magnitude.is_finite() {
        text.push_shortest(magnitude);
    } else {
        text.push(if magnitude.is_nan() { b"nan" } else { b"inf" });
    }
    &text.buffer[..text.len]
}

struct Text<'a> {
    buffer: &'a mut [u8; 48],
    len: usize,
}

impl Text<'_> {
    #[inline]
    fn push(&mut self, bytes: &[u8]) {
        self.buffer[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }

    /// Writes `number`, which must be finite and above 0.
    fn push_shortest(&mut self, number: f64) {
        const ZEROS: &[u8] = b"0000000";
        let (significand, last_place) = shortest_decimal(number);
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(significand).as_bytes();
        let first_place = last_place + digits.len() as i32 - 1;
        if (0..=7).contains(&last_place) {
            self.push(digits);
            self.push(&ZEROS[..last_place as usize]);
        } else if !(-6..0).contains(&last_place) && first_place.abs() > 3 {
            self.push_with_point(digits, 1);
            self.push(if first_place < 0 { b"e" } else { b"e+" });
            self.push(itoa::Buffer::new().format(first_place).as_bytes());
        } else if first_place < 0 {
            self.push(b"0.");
            self.push(&ZEROS[..(-first_place - 1) as usize]);
            self.push(digits);
        } else {
            self.push_with_point(digits, first_place as usize + 1);
        }
    }

    fn push_with_point(&mut self, digits: &[u8], whole_len: usize) {
        let (whole, fraction) = digits.split_at(whole_len);
        self.push(whole);
        if !fraction.is_empty() {
            self.push(b".");
            self.push(fraction);
        }
    }
}

/// Returns the fewest digits, and the power of ten, whose product reads back as `number`. The
/// number must be finite and above 0.
fn shortest_decimal(number: f64) -> (u64, i32) {
    let mut buffer = zmij::Buffer::new();
    let text = buffer.format_finite(number);
    let mut significand = 0;
    let mut power = 0;
    let mut is_fraction = false;
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            b'.' => is_fraction = true,
            b'e' => {
                let exponent = text[index + 1..].parse::<i32>();
                power += exponent.expect("an exponent is an integer");
                break;
            }
            digit => {
                significand = 10 * significand + u64::from(digit - b'0');
                power -= i32::from(is_fraction);
            }
        }
    }
    while significand % 10 == 0 {
        significand /= 10;
        power += 1;
    }
    (significand, power)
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
    fn hexadecimal_floats_are_read() {
        for (text, number) in [
            ("0x10", 16.0),
            ("-0X1.8p1", -3.0),
            ("+0x.4", 0.25),
            ("0x0p9999", 0.0),
            ("0x1p-1074", 5e-324),
            ("0x1.fffffffffffffp+1023", f64::MAX),
        ] {
            assert_eq!(parse_f64(text.as_bytes()), Some(number), "{text:?}");
        }
        for text in ["0x", "0x.", "0x+1", "0x1p", "0xg", "0x1p1024", "0x1p-2000"] {
            assert_eq!(parse_f64(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn doubles_print_as_in_redis() {
        let texts = "0 -0 3 -1.25 inf -inf 1000000000000000000 4611686018427387904
            4611686018427389000 5e+18 9223372036854776000 123456789012345690000000
            1.2345678901234568e+24 1e+30 0.000001 1e-7 0.000015 1.5e-6 0.0012345678 1.2345678e-4
            1234.5678901234 1.2345678901234e+4 123456789.123456 5e-324";
        for text in texts.split_whitespace() {
            let printed = format_f64(text.parse().unwrap(), &mut [0; 48]).to_vec();
            assert_eq!(String::from_utf8(printed).unwrap(), text);
        }
    }

    proptest::proptest! {
        #[test]
        fn printed_doubles_read_back(bits: u64, thousandths: i32) {
            for number in [f64::from_bits(bits), f64::from(thousandths) / 1000.0] {
                let read = parse_f64(format_f64(number, &mut [0; 48]));
                assert_eq!(read, Some(number).filter(|number| !number.is_nan()));
            }
        }
    }
}
