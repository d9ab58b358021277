//! The functions that read and change how `cjson` works.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::rc::Rc;

use mlua::{Lua, MultiValue, Table, Value};

use crate::script::libraries::args::Args;
use crate::script::libraries::binder::Binder;
use crate::script::libraries::error::{LibraryError, Result};

pub type SharedSettings = Rc<Cell<Settings>>;

#[derive(Clone, Copy)]
pub struct Settings {
    /// Whether too sparse an array becomes an object, and not an error.
    pub converts_sparse: Switch,
    /// An array is too sparse beyond this many slots for each value, unless this is 0.
    pub sparse_ratio: usize,
    /// No array up to this length is too sparse.
    pub sparse_safe_len: usize,
    pub encode_depth_max: usize,
    pub decode_depth_max: usize,
    pub precision: usize,
    pub encodes_invalid_numbers: Switch,
    pub decodes_invalid_numbers: Switch,
    pub marks_arrays: Switch,
    /// Only read back: no buffer outlives a call.
    keeps_buffer: Switch,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Switch {
    Off,
    On,
    /// Only for `encodes_invalid_numbers`.
    Null,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            converts_sparse: Switch::Off,
            sparse_ratio: 2,
            sparse_safe_len: 10,
            encode_depth_max: 1000,
            decode_depth_max: 1000,
            precision: 14,
            encodes_invalid_numbers: Switch::Off,
            decodes_invalid_numbers: Switch::On,
            marks_arrays: Switch::Off,
            keeps_buffer: Switch::On,
        }
    }
}

enum Parameter {
    Number(fn(&mut Settings) -> &mut usize, RangeInclusive<i32>),
    Flag(fn(&mut Settings) -> &mut Switch),
    FlagOrNull(fn(&mut Settings) -> &mut Switch),
}

use Parameter::{Flag, FlagOrNull, Number};

#[rustfmt::skip]
const FUNCTIONS: [(&str, &[Parameter]); 8] = [
    ("encode_sparse_array", &[
        Flag(|all| &mut all.converts_sparse),
        Number(|all| &mut all.sparse_ratio, 0..=i32::MAX),
        Number(|all| &mut all.sparse_safe_len, 0..=i32::MAX),
    ]),
    ("encode_max_depth", &[Number(|all| &mut all.encode_depth_max, 1..=i32::MAX)]),
    ("decode_max_depth", &[Number(|all| &mut all.decode_depth_max, 1..=i32::MAX)]),
    ("encode_number_precision", &[Number(|all| &mut all.precision, 1..=14)]),
    ("encode_invalid_numbers", &[FlagOrNull(|all| &mut all.encodes_invalid_numbers)]),
    ("decode_invalid_numbers", &[Flag(|all| &mut all.decodes_invalid_numbers)]),
    ("decode_array_with_array_mt", &[Flag(|all| &mut all.marks_arrays)]),
    ("encode_keep_buffer", &[Flag(|all| &mut all.keeps_buffer)]),
];

/// Each function sets the parameters that are not nil, and returns them all.
pub fn add_functions(
    lua: &Lua,
    binder: &Binder,
    library: &Table,
    shared: &SharedSettings,
) -> mlua::Result<()> {
    for (name, parameters) in FUNCTIONS {
        let shared = shared.clone();
        binder.add(lua, library, name, move |args| {
            if args.count() > parameters.len() {
                return Err(LibraryError::argument(
                    parameters.len() + 1,
                    "found too many arguments",
                ));
            }
            let mut settings = shared.get();
            let mut values = MultiValue::new();
            for (parameter, number) in parameters.iter().zip(1..) {
                values.push_back(parameter.update(&mut settings, args, number)?);
            }
            shared.set(settings);
            Ok(values)
        })?;
    }
    Ok(())
}

impl Parameter {
    fn update(&self, settings: &mut Settings, args: &Args, number: usize) -> Result<Value> {
        match self {
            Number(field, range) => {
                let value = args.integer_or(number, *field(settings) as i64)? as i32;
                if !range.contains(&value) {
                    let (least, most) = (range.start(), range.end());
                    // Redis names the first argument, whichever it is.
                    let problem = format!("expected integer between {least} and {most}");
                    return Err(LibraryError::argument(1, problem));
                }
                *field(settings) = value as usize;
                Ok(Value::Number(value.into()))
            }
            Flag(field) | FlagOrNull(field) => {
                let switch = field(settings);
                *switch = match args.get(number) {
                    Value::Nil => *switch,
                    Value::Boolean(false) => Switch::Off,
                    Value::Boolean(true) => Switch::On,
                    _ => self.parse_switch(&args.bytes(number)?, number)?,
                };
                Ok(match switch {
                    Switch::Null => Value::String(args.lua.create_string("null")?),
                    _ => Value::Boolean(*switch == Switch::On),
                })
            }
        }
    }

    fn parse_switch(&self, word: &[u8], number: usize) -> Result<Switch> {
        match (word, self) {
            (b"off", _) => Ok(Switch::Off),
            (b"on", _) => Ok(Switch::On),
            (b"null", FlagOrNull(_)) => Ok(Switch::Null),
            _ => {
                let word = String::from_utf8_lossy(&word[..word.len().min(128)]);
                Err(LibraryError::argument(
                    number,
                    format!("invalid option '{word}'"),
                ))
            }
        }
    }
}
