//! A script reads and changes the settings of `cjson` through functions such as `encode_max_depth`.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::rc::Rc;

use mlua::{Lua, MultiValue, Table, Value};

use crate::script::libraries::args::LuaArgs;
use crate::script::libraries::binder::Binder;
use crate::script::libraries::error::{LibraryError, Result};

/// The most bytes of a bad option that an error quotes.
const QUOTED_BYTES_MAX: usize = 128;

/// A table whose metatable has this field is an array, even when it is empty.
pub const ARRAY_MARK: &str = "__is_cjson_array";

/// The settings that the functions of one `cjson` table share.
pub type SharedSettings = Rc<Cell<CjsonSettings>>;

/// The settings of one `cjson` table.
#[derive(Clone, Copy)]
pub struct CjsonSettings {
    /// Whether an array that is too sparse becomes an object, rather than an error.
    pub converts_sparse: Toggle,
    /// An array is too sparse if its length exceeds this many times its number of values. 0 turns
    /// the check off.
    pub sparse_ratio: usize,
    /// No array up to this length is too sparse.
    pub sparse_safe_len: usize,
    pub encode_depth_max: usize,
    pub decode_depth_max: usize,
    pub precision: usize,
    pub encodes_invalid_numbers: Toggle,
    pub decodes_invalid_numbers: Toggle,
    pub marks_arrays: Toggle,
    /// This setting can be read back but has no effect, because no buffer outlives a call.
    keeps_buffer: Toggle,
}

/// The value of an on-or-off setting.
#[derive(Clone, Copy, PartialEq)]
pub enum Toggle {
    Off,
    On,
    /// An invalid number is encoded as `null`. Only `encodes_invalid_numbers` can have this value.
    Null,
}

impl Default for CjsonSettings {
    fn default() -> Self {
        Self {
            converts_sparse: Toggle::Off,
            sparse_ratio: 2,
            sparse_safe_len: 10,
            encode_depth_max: 1000,
            decode_depth_max: 1000,
            precision: 14,
            encodes_invalid_numbers: Toggle::Off,
            decodes_invalid_numbers: Toggle::On,
            marks_arrays: Toggle::Off,
            keeps_buffer: Toggle::On,
        }
    }
}

enum Parameter {
    Number(fn(&mut CjsonSettings) -> &mut usize, RangeInclusive<i32>),
    Flag(fn(&mut CjsonSettings) -> &mut Toggle),
    FlagOrNull(fn(&mut CjsonSettings) -> &mut Toggle),
}

use Parameter::{Flag, FlagOrNull, Number};

const FUNCTIONS: [(&str, &[Parameter]); 8] = [
    (
        "encode_sparse_array",
        &[
            Flag(|all| &mut all.converts_sparse),
            Number(|all| &mut all.sparse_ratio, 0..=i32::MAX),
            Number(|all| &mut all.sparse_safe_len, 0..=i32::MAX),
        ],
    ),
    (
        "encode_max_depth",
        &[Number(|all| &mut all.encode_depth_max, 1..=i32::MAX)],
    ),
    (
        "decode_max_depth",
        &[Number(|all| &mut all.decode_depth_max, 1..=i32::MAX)],
    ),
    (
        "encode_number_precision",
        &[Number(|all| &mut all.precision, 1..=14)],
    ),
    (
        "encode_invalid_numbers",
        &[FlagOrNull(|all| &mut all.encodes_invalid_numbers)],
    ),
    (
        "decode_invalid_numbers",
        &[Flag(|all| &mut all.decodes_invalid_numbers)],
    ),
    (
        "decode_array_with_array_mt",
        &[Flag(|all| &mut all.marks_arrays)],
    ),
    ("encode_keep_buffer", &[Flag(|all| &mut all.keeps_buffer)]),
];

/// Adds the settings' functions to `library`. Each function sets the parameters that are not nil,
/// and returns all its parameters.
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
    fn update(&self, settings: &mut CjsonSettings, args: &LuaArgs, number: usize) -> Result<Value> {
        match self {
            Number(field, range) => {
                let value = args.integer_or(number, *field(settings) as i64)? as i32;
                if !range.contains(&value) {
                    let least = range.start();
                    let most = range.end();
                    // Redis's error names the first argument, whichever argument is out of range.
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
                    Value::Boolean(false) => Toggle::Off,
                    Value::Boolean(true) => Toggle::On,
                    _ => self.parse_switch(&args.bytes(number)?, number)?,
                };
                Ok(match switch {
                    Toggle::Null => Value::String(args.lua.create_string("null")?),
                    _ => Value::Boolean(*switch == Toggle::On),
                })
            }
        }
    }

    fn parse_switch(&self, word: &[u8], number: usize) -> Result<Toggle> {
        match (word, self) {
            (b"off", _) => Ok(Toggle::Off),
            (b"on", _) => Ok(Toggle::On),
            (b"null", FlagOrNull(_)) => Ok(Toggle::Null),
            _ => {
                let word = String::from_utf8_lossy(&word[..word.len().min(QUOTED_BYTES_MAX)]);
                Err(LibraryError::argument(
                    number,
                    format!("invalid option '{word}'"),
                ))
            }
        }
    }
}
