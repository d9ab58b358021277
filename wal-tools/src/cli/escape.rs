//! Users' bytes are escaped, so that they cannot act on a terminal.

use std::fmt::{self, Write as _};
use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::Formatter;

/// Returns whether a character is a control character, is invisible, or reorders the text around
/// it.
fn is_unsafe(character: char) -> bool {
    if character.is_ascii() {
        character.is_ascii_control()
    } else {
        character.escape_debug().len() > 1
    }
}

/// A key or an argument is shown in the quotes that `redis-cli` reads, unless it is one plain word.
pub struct Quoted<'a>(pub &'a [u8]);

impl fmt::Display for Quoted<'_> {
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

/// Returns a message, which may hold paths, as one line that is safe to print.
pub fn line(message: impl ToString) -> String {
    let mut line = String::new();
    for character in message.to_string().chars() {
        if is_unsafe(character) {
            line.extend(character.escape_debug())
        } else {
            line.push(character)
        }
    }
    line
}

/// JSON requires escapes only for the ASCII control characters below space. This formatter also
/// escapes the other unsafe characters.
struct TerminalSafeFormatter;

impl Formatter for TerminalSafeFormatter {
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
        &mut *out,
        TerminalSafeFormatter,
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
            assert_eq!(Quoted(bytes).to_string(), shown);
        }
    }

    #[test]
    fn json_holds_no_raw_control_characters_and_reads_back() {
        let text = "é\x1b\x7f\u{9b}\u{202e}\u{e0001}z";
        let mut out = Vec::new();
        write_json_line(&mut out, &text).unwrap();
        let json = String::from_utf8(out).unwrap();
        assert_eq!(json, "\"é\\u001b\\u007f\\u009b\\u202e\\udb40\\udc01z\"\n");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
