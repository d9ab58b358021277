//! Keeps users' bytes from acting on a terminal.

use std::fmt::{self, Write as _};
use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::Formatter;

/// Control characters, and those that are invisible or reorder the text around them.
fn is_unsafe(character: char) -> bool {
    match character.is_ascii() {
        true => character.is_ascii_control(),
        false => character.escape_debug().len() > 1,
    }
}

/// A key or an argument, quoted as `redis-cli` reads it unless it is one plain word.
pub struct Word<'a>(pub &'a [u8]);

impl fmt::Display for Word<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let is_plain = |byte: &u8| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\'' | b'\\');
        if let Ok(word) = str::from_utf8(self.0)
            && !word.is_empty()
            && self.0.iter().all(is_plain)
        {
            return out.write_str(word);
        }
        out.write_char('"')?;
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                if is_unsafe(character) || matches!(character, '"' | '\\') {
                    let mut bytes = [0; 4];
                    character
                        .encode_utf8(&mut bytes)
                        .as_bytes()
                        .escape_ascii()
                        .fmt(out)?;
                } else {
                    out.write_char(character)?;
                }
            }
            chunk.invalid().escape_ascii().fmt(out)?;
        }
        out.write_char('"')
    }
}

/// A message, which may hold paths, as one line.
pub fn line(message: impl ToString) -> String {
    let mut line = String::new();
    for character in message.to_string().chars() {
        match is_unsafe(character) {
            true => line.extend(character.escape_debug()),
            false => line.push(character),
        }
    }
    line
}

/// JSON needs escapes only for the ASCII control characters below space. This adds the others.
struct Careful;

impl Formatter for Careful {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        mut text: &str,
    ) -> io::Result<()> {
        while let Some((at, found)) = text.match_indices(is_unsafe).next() {
            out.write_all(&text.as_bytes()[..at])?;
            for unit in found.encode_utf16() {
                write!(out, "\\u{unit:04x}")?;
            }
            text = &text[at + found.len()..];
        }
        out.write_all(text.as_bytes())
    }
}

pub fn write_json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(
        &mut *out, Careful,
    ))?;
    out.write_all(b"\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_quoted_only_when_they_must_be() {
        for (bytes, shown) in [
            (&b"user:1"[..], "user:1"),
            (b"", r#""""#),
            (b"a b", r#""a b""#),
            ("größe".as_bytes(), r#""größe""#),
            (b"\x1b[2J\r\n\"\\\xff", r#""\x1b[2J\r\n\"\\\xff""#),
            ("\u{202e}\u{9b}".as_bytes(), r#""\xe2\x80\xae\xc2\x9b""#),
        ] {
            assert_eq!(Word(bytes).to_string(), shown);
        }
    }

    #[test]
    fn json_holds_no_raw_control_characters_and_reads_back() {
        let (text, mut out) = ("é\x1b\x7f\u{9b}\u{202e}\u{e0001}z", Vec::new());
        write_json_line(&mut out, &text).unwrap();
        let json = String::from_utf8(out).unwrap();
        assert_eq!(json, "\"é\\u001b\\u007f\\u009b\\u202e\\udb40\\udc01z\"\n");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
