//! A library's code runs once when it is loaded, and calls `redis.register_function` for each of
//! its functions.

use std::collections::BTreeMap;

use mlua::{Function, LuaString, MultiValue, Table, Value};

use crate::commands::{CommandError, Result};
use crate::script::flags::ScriptFlags;
use crate::script::program::{Program, RegistryValue};
use crate::script::raise::raise;
use crate::script::sandbox::{PROGRAMS_MAX, Sandbox, too_many_programs};

/// The name by which errors refer to a library's code.
pub const CHUNK_NAME: &str = "user_function";
const NAME_BYTES_MAX: usize = 1024;

/// A function that a library has registered.
#[derive(Clone)]
pub struct RegisteredFunction {
    pub program: Program,
    pub description: Option<RegistryValue>,
}

pub fn check_name(name: &[u8]) -> Result<&str> {
    if name.len() > NAME_BYTES_MAX {
        return Err(CommandError::new(format!(
            "ERR Library names can be at most {NAME_BYTES_MAX} characters long"
        )));
    }
    let is_plain = name
        .iter()
        .all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
    match str::from_utf8(name) {
        Ok(name) if is_plain && !name.is_empty() => Ok(name),
        _ => Err(CommandError::fixed(
            "ERR Library names can only contain letters, numbers, or underscores(_) and must be at \
             least one character long",
        )),
    }
}

/// Runs a library's code, and returns the functions that it registers.
pub fn run_library(sandbox: &Sandbox, code: &[u8]) -> Result<Vec<RegisteredFunction>> {
    let body = sandbox.compile(code, CHUNK_NAME, "function")?;
    let mut functions = BTreeMap::new();
    let outcome = sandbox.lua.scope(|scope| {
        let register = scope.create_function_mut(|_, args: MultiValue| {
            let function = read_arguments(sandbox, args).map_err(raise)?;
            let name = function.program.name.to_ascii_lowercase();
            match functions.insert(name, function) {
                Some(_) => Err(raise(error("Function already exists in the library"))),
                None if functions.len() > PROGRAMS_MAX => Err(raise(too_many_programs())),
                None => Ok(()),
            }
        })?;
        sandbox.api.raw_set("register_function", register)?;
        let outcome = sandbox.call_unnamed(&body);
        sandbox.api.raw_set("register_function", Value::Nil)?;
        Ok(outcome)
    });
    outcome
        .map_err(|error| sandbox.explain(&error))?
        .map_err(|cause| error(&format!("Error registering functions: {}", cause.text())))?;
    if functions.is_empty() {
        Err(error("No functions registered"))
    } else {
        Ok(functions.into_values().collect())
    }
}

fn error(text: &str) -> CommandError {
    CommandError::new(format!("ERR {text}"))
}

fn read_arguments(sandbox: &Sandbox, args: MultiValue) -> Result<RegisteredFunction> {
    let text = match &args.into_vec()[..] {
        [Value::Table(named)] => return read_named(sandbox, named),
        [Value::String(name), Value::Function(body)] => {
            return registered(sandbox, name, body.clone(), ScriptFlags::empty(), None);
        }
        [_] => {
            "calling redis.register_function with a single argument is only applicable to Lua \
             table (representing named arguments)."
        }
        [Value::String(_), _] => "second argument to redis.register_function must be a function",
        [_, _] => "first argument to redis.register_function must be a string",
        _ => "wrong number of arguments to redis.register_function",
    };
    Err(error(text))
}

fn read_named(sandbox: &Sandbox, named: &Table) -> Result<RegisteredFunction> {
    let mut name = None;
    let mut body = None;
    let mut description = None;
    let mut flags = ScriptFlags::empty();
    let unknown = || error("unknown argument given to redis.register_function");
    for pair in named.pairs::<String, Value>() {
        let (key, value) = pair.map_err(|_| unknown())?;
        match (&*key.to_ascii_lowercase(), value) {
            ("function_name", Value::String(given)) => name = Some(given),
            ("callback", Value::Function(given)) => body = Some(given),
            ("description", Value::String(given)) => description = Some(given),
            ("flags", Value::Table(words)) => {
                for word in words.sequence_values::<LuaString>() {
                    sandbox.check_time()().map_err(|error| sandbox.explain(&error))?;
                    let flag = word
                        .ok()
                        .and_then(|word| ScriptFlags::named(&word.as_bytes()));
                    flags |= flag.ok_or_else(|| error("unknown flag given"))?;
                }
            }
            ("function_name" | "callback" | "description" | "flags", _) => {
                let text =
                    format!("{key} argument given to redis.register_function has the wrong type");
                return Err(error(&text));
            }
            _ => return Err(unknown()),
        }
    }
    let missing = |what| {
        error(&format!(
            "redis.register_function must get a {what} argument"
        ))
    };
    let name = name.ok_or_else(|| missing("function name"))?;
    registered(
        sandbox,
        &name,
        body.ok_or_else(|| missing("callback"))?,
        flags,
        description,
    )
}

fn registered(
    sandbox: &Sandbox,
    name: &LuaString,
    body: Function,
    flags: ScriptFlags,
    description: Option<LuaString>,
) -> Result<RegisteredFunction> {
    let program = Program {
        name: check_name(&name.as_bytes())?.into(),
        body: sandbox.retain(body)?,
        flags,
        has_parameters: true,
    };
    Ok(RegisteredFunction {
        program,
        description: description.map(|text| sandbox.retain(text)).transpose()?,
    })
}
