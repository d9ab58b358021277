//! This module converts JSON to Lua values, without recursion.

use mlua::{Lua, LuaString, Table, Value};

use super::settings::{ARRAY_MARK, CjsonSettings, Toggle};
use super::tokens::{Token, Tokenizer};
use crate::script::libraries::args::LuaArgs;
use crate::script::libraries::error::{LibraryError, Result};
use crate::script::libraries::limits::{NESTING_MAX, decoding};

pub fn decode(args: &LuaArgs, settings: CjsonSettings) -> Result<Value> {
    let text = args.bytes(1)?;
    if let [0, _, ..] | [_, 0, ..] = *text {
        return Err(LibraryError::new(
            "JSON parser does not support UTF-16 or UTF-32",
        ));
    }
    args.meter.spend(text.len())?;
    let mut decoder = Decoder {
        lua: args.lua,
        tokens: Tokenizer::new(
            &text,
            args.meter,
            settings.decodes_invalid_numbers == Toggle::On,
        ),
        settings,
        path: Vec::new(),
    };
    let value = decoding(args.lua, text.len(), || decoder.value())?;
    decoder.expect(Token::End, "the end")?;
    Ok(value)
}

struct Decoder<'a> {
    lua: &'a Lua,
    tokens: Tokenizer<'a>,
    settings: CjsonSettings,
    /// The tables that are being filled, each with the place of its next value.
    path: Vec<(Table, NextEntry)>,
}

enum NextEntry {
    Index(usize),
    Key(LuaString),
}

impl Decoder<'_> {
    fn value(&mut self) -> Result<Value> {
        let mut token = self.tokens.next()?;
        loop {
            let value = match token {
                Token::String => Value::String(self.lua.create_string(&self.tokens.string)?),
                Token::Number(number) => Value::Number(number),
                Token::Boolean(value) => Value::Boolean(value),
                Token::Null => Value::NULL,
                Token::ArrayStart | Token::ObjectStart => {
                    let is_array = token == Token::ArrayStart;
                    let table = self.new_table(is_array)?;
                    token = self.tokens.next()?;
                    match (is_array, token) {
                        (true, Token::ArrayEnd) | (false, Token::ObjectEnd) => Value::Table(table),
                        (true, _) => {
                            self.path.push((table, NextEntry::Index(1)));
                            continue;
                        }
                        (false, _) => {
                            let place = self.key(token)?;
                            self.path.push((table, place));
                            token = self.tokens.next()?;
                            continue;
                        }
                    }
                }
                _ => return Err(self.tokens.unexpected(token, "value")),
            };
            if let Some(whole) = self.store(value)? {
                return Ok(whole);
            }
            token = self.tokens.next()?;
        }
    }

    /// Stores a value in the innermost open table, closes each table that ends with the value, and
    /// reads up to the next value. Returns the outermost value once it is complete.
    fn store(&mut self, mut value: Value) -> Result<Option<Value>> {
        while let Some((table, place)) = self.path.pop() {
            match &place {
                NextEntry::Index(index) => table.raw_set(*index, value)?,
                NextEntry::Key(key) => table.raw_set(key, value)?,
            }
            let next = match (place, self.tokens.next()?) {
                (NextEntry::Index(_), Token::ArrayEnd) | (NextEntry::Key(_), Token::ObjectEnd) => {
                    value = Value::Table(table);
                    continue;
                }
                (NextEntry::Index(index), Token::Comma) => NextEntry::Index(index + 1),
                (NextEntry::Key(_), Token::Comma) => {
                    let token = self.tokens.next()?;
                    self.key(token)?
                }
                (NextEntry::Index(_), token) => {
                    return Err(self.tokens.unexpected(token, "comma or array end"));
                }
                (NextEntry::Key(_), token) => {
                    return Err(self.tokens.unexpected(token, "comma or object end"));
                }
            };
            self.path.push((table, next));
            return Ok(None);
        }
        Ok(Some(value))
    }

    fn new_table(&self, is_array: bool) -> Result<Table> {
        let depth = self.path.len() + 1;
        let position = self.tokens.offset;
        if depth > self.settings.decode_depth_max.min(NESTING_MAX) {
            return Err(LibraryError::new(format!(
                "Found too many nested data structures ({depth}) at character {position}"
            )));
        }
        let table = self.lua.create_table()?;
        if is_array && self.settings.marks_arrays == Toggle::On {
            // Each array gets its own metatable, because a script can write to it.
            table.set_metatable(Some(self.lua.create_table_from([(ARRAY_MARK, true)])?))?;
        }
        Ok(table)
    }

    fn key(&mut self, token: Token) -> Result<NextEntry> {
        if token != Token::String {
            return Err(self.tokens.unexpected(token, "object key string"));
        }
        let key = self.lua.create_string(&self.tokens.string)?;
        self.expect(Token::Colon, "colon")?;
        Ok(NextEntry::Key(key))
    }

    fn expect(&mut self, expected: Token, name: &str) -> Result {
        match self.tokens.next()? {
            token if token == expected => Ok(()),
            token => Err(self.tokens.unexpected(token, name)),
        }
    }
}
