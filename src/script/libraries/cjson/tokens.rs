//! The tokenizer splits JSON text into tokens.

use super::number;
use crate::script::libraries::args::until_nul;
use crate::script::libraries::error::{LibraryError, Result};
use crate::script::libraries::limits::{Meter, VALUE_STEPS};

/// One token of JSON text.
#[derive(Clone, Copy, PartialEq)]
pub enum Token {
    ObjectStart,
    ObjectEnd,
    ArrayStart,
    ArrayEnd,
    Colon,
    Comma,
    /// A string, whose bytes are in `Tokenizer::string`.
    String,
    Number(f64),
    Boolean(bool),
    Null,
    End,
    Invalid(&'static str),
}

/// A reader that takes one token at a time from JSON text.
pub struct Tokenizer<'a> {
    text: &'a [u8],
    meter: &'a Meter,
    accepts_invalid_numbers: bool,
    /// Where the last token starts, or where it went wrong.
    start: usize,
    pub offset: usize,
    pub string: Vec<u8>,
}

impl<'a> Tokenizer<'a> {
    pub fn new(text: &'a [u8], meter: &'a Meter, accepts_invalid_numbers: bool) -> Self {
        Self {
            text: until_nul(text),
            meter,
            accepts_invalid_numbers,
            start: 0,
            offset: 0,
            string: Vec::new(),
        }
    }

    pub fn next(&mut self) -> Result<Token> {
        self.meter.spend(VALUE_STEPS)?;
        while let Some(b' ' | b'\t' | b'\n' | b'\r') = self.text.get(self.offset) {
            self.offset += 1;
        }
        self.start = self.offset;
        let rest = &self.text[self.offset..];
        let number = |(number, len)| (Token::Number(number), len);
        let bad_number = (Token::Invalid("invalid number"), 0);
        let (token, len) = match rest {
            [] => (Token::End, 0),
            [b'{', ..] => (Token::ObjectStart, 1),
            [b'}', ..] => (Token::ObjectEnd, 1),
            [b'[', ..] => (Token::ArrayStart, 1),
            [b']', ..] => (Token::ArrayEnd, 1),
            [b':', ..] => (Token::Colon, 1),
            [b',', ..] => (Token::Comma, 1),
            [b'"', ..] => return self.read_string(),
            [b't', b'r', b'u', b'e', ..] => (Token::Boolean(true), 4),
            [b'f', b'a', b'l', b's', b'e', ..] => (Token::Boolean(false), 5),
            [b'n', b'u', b'l', b'l', ..] => (Token::Null, 4),
            [b'-' | b'0'..=b'9', ..]
                if self.accepts_invalid_numbers || !number::is_invalid(rest) =>
            {
                number::read(rest).map_or(bad_number, number)
            }
            [b'-' | b'0'..=b'9', ..] => bad_number,
            _ if self.accepts_invalid_numbers && number::is_invalid(rest) => {
                number::read(rest).map_or(bad_number, number)
            }
            _ => (Token::Invalid("invalid token"), 0),
        };
        self.offset += len;
        Ok(token)
    }

    fn read_string(&mut self) -> Result<Token> {
        self.string.clear();
        self.offset += 1;
        let problem = loop {
            let rest = &self.text[self.offset..];
            let len = memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len());
            self.meter.spend(len + 1)?;
            self.string.extend_from_slice(&rest[..len]);
            self.offset += len;
            let (character, len) = match rest[len..] {
                [] => break "unexpected end of string",
                [b'"', ..] => {
                    self.offset += 1;
                    return Ok(Token::String);
                }
                [_, byte @ (b'"' | b'\\' | b'/'), ..] => (byte.into(), 2),
                [_, b'b', ..] => ('\x08', 2),
                [_, b't', ..] => ('\t', 2),
                [_, b'n', ..] => ('\n', 2),
                [_, b'f', ..] => ('\x0c', 2),
                [_, b'r', ..] => ('\r', 2),
                [_, b'u', ..] => match unicode_escape(&rest[len..]) {
                    Some(escape) => escape,
                    None => break "invalid unicode escape code",
                },
                _ => break "invalid escape code",
            };
            self.string
                .extend(character.encode_utf8(&mut [0; 4]).as_bytes());
            self.offset += len;
        };
        self.start = self.offset;
        Ok(Token::Invalid(problem))
    }

    /// Returns the error for `token`, which must be the last token read.
    pub fn unexpected(&self, token: Token, expected: &str) -> LibraryError {
        let found = match token {
            Token::ObjectStart => "T_OBJ_BEGIN",
            Token::ObjectEnd => "T_OBJ_END",
            Token::ArrayStart => "T_ARR_BEGIN",
            Token::ArrayEnd => "T_ARR_END",
            Token::Colon => "T_COLON",
            Token::Comma => "T_COMMA",
            Token::String => "T_STRING",
            Token::Number(_) => "T_NUMBER",
            Token::Boolean(_) => "T_BOOLEAN",
            Token::Null => "T_NULL",
            Token::End => "T_END",
            Token::Invalid(problem) => problem,
        };
        let position = self.start + 1;
        LibraryError::new(format!(
            "Expected {expected} but found {found} at character {position}"
        ))
    }
}

/// Decodes one escape or a surrogate pair of escapes. Returns the character, and the length of the
/// text that stands for it.
fn unicode_escape(text: &[u8]) -> Option<(char, usize)> {
    let unit = |start: usize| {
        let mut digits = text.get(start..start + 6)?.strip_prefix(b"\\u")?.iter();
        digits.try_fold(0, |unit, &digit| {
            Some(unit << 4 | char::from(digit).to_digit(16)? as u16)
        })
    };
    let character = char::decode_utf16([0, 6].into_iter().map_while(unit))
        .next()?
        .ok()?;
    Some((character, 6 * character.len_utf16()))
}
