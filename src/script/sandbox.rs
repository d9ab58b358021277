//! The Lua state, with its limits on time and memory. `sandbox.lua` says what scripts can see.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mlua::chunk::ChunkMode;
use mlua::{
    Error, Function, HookTriggers, Lua, LuaOptions, LuaString, StdLib, Table, Value, VmState,
};

use super::libraries::{self, CheckTime, Libraries};
use super::{KillSwitch, Program, api};
use crate::commands::{Args, CommandError, Result};
use crate::config::Config;

/// The most loaded scripts, and the most functions. Each takes a slot of mlua's, which are limited.
pub const PROGRAMS_MAX: usize = 100_000;
/// Few enough that a loop whose every step copies a large string ends soon after its time.
const INSTRUCTIONS_PER_CHECK: u32 = 250;
const JUMPS_MAX: usize = 20_000;
const ERROR_BYTES_MAX: usize = 16 << 10;
pub const KILLED: CommandError =
    CommandError::fixed("ERR Script killed by user with SCRIPT KILL, and undone");

pub struct Sandbox {
    pub lua: Lua,
    /// The real `redis` table.
    pub api: Table,
    environment: Table,
    run: Function,
    libraries: Libraries,
    allowance: Rc<Cell<Allowance>>,
    check_time: CheckTime,
    /// Where the script was when its error was raised.
    place: Rc<Cell<Option<String>>>,
    memory_limit: Cell<usize>,
    /// The memory in use after the last full collection.
    live_bytes: Cell<usize>,
}

#[derive(Clone, Copy)]
struct Allowance {
    start: Instant,
    ms: u64,
}

/// An error reply on its way through Lua.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.text())]
struct Raised(CommandError);

pub fn raise(error: CommandError) -> Error {
    Error::external(Raised(error))
}

impl Sandbox {
    pub fn new(switch: Arc<KillSwitch>) -> mlua::Result<Self> {
        let standard = StdLib::TABLE | StdLib::STRING | StdLib::MATH;
        let lua = Lua::new_with(standard, LuaOptions::default())?;
        let (start, ms) = (Instant::now(), u64::MAX);
        let allowance = Rc::new(Cell::new(Allowance { start, ms }));
        let check_time = time_check(allowance.clone(), switch);
        let libraries = libraries::install(&lua, &check_time)?;

        let (api, place) = (api::table(&lua, &check_time)?, Rc::new(Cell::new(None)));
        let (check, noted_place) = (check_time.clone(), place.clone());
        let services = (
            &api,
            lua.create_function(move |_, ()| check())?,
            lua.create_function(|_, code: LuaString| {
                check_compilable(&code.as_bytes()).map_err(raise)
            })?,
            lua.create_function(unwrap_error)?,
            lua.create_function(move |lua, error: Value| {
                noted_place.set(place_in_script(lua));
                Ok(error)
            })?,
        );
        let set_up = lua.load(include_str!("sandbox.lua")).set_name("=sandbox");
        let (environment, run) = set_up.call(services)?;

        // The plain hook would miss coroutines.
        let (triggers, check) = (HookTriggers::new(), check_time.clone());
        lua.set_global_hook(
            triggers.every_nth_instruction(INSTRUCTIONS_PER_CHECK),
            move |_, _| check().map(|()| VmState::Continue),
        )?;
        Ok(Self {
            lua,
            api,
            environment,
            run,
            libraries,
            allowance,
            check_time,
            place,
            memory_limit: Cell::new(0),
            live_bytes: Cell::new(0),
        })
    }

    /// Starts the clock for one command.
    pub fn begin(&self, config: &Config) -> Result {
        let limit = config.script_max_memory_bytes;
        self.memory_limit.set(limit);
        self.libraries.reset();
        // Lua 5.1 does not collect garbage when it runs out of memory.
        if self.lua.used_memory()
            > self.live_bytes.get() + limit.saturating_sub(self.live_bytes.get()) / 4
        {
            self.collect_garbage()?;
        }
        let (start, ms) = (Instant::now(), config.script_max_time_ms);
        self.allowance.set(Allowance { start, ms });
        let limited = self.lua.set_memory_limit(limit);
        limited.map(drop).map_err(|error| self.explain(&error))
    }

    /// Lifts the limit on memory until the next command, since collecting takes some too.
    pub fn collect_garbage(&self) -> Result {
        let collected = self
            .lua
            .set_memory_limit(0)
            .and_then(|_| self.lua.gc_collect());
        self.live_bytes.set(self.lua.used_memory());
        collected.map_err(|error| self.explain(&error))
    }

    pub fn memory_limit(&self) -> usize {
        self.memory_limit.get()
    }

    pub fn check_time(&self) -> &CheckTime {
        &self.check_time
    }

    /// Refuses another program if there are `count` already.
    pub fn check_room(&self, count: usize) -> Result {
        match count < PROGRAMS_MAX {
            true => Ok(()),
            false => Err(CommandError::new(format!(
                "ERR at most {PROGRAMS_MAX} scripts, and as many functions, can be loaded"
            ))),
        }
    }

    /// Errors give their place by `chunk_name`, and call the code `what`.
    pub fn compile(&self, code: &[u8], chunk_name: &str, what: &str) -> Result<Function> {
        check_compilable(code)?;
        let chunk = self.lua.load(code).set_name(format!("@{chunk_name}"));
        let chunk = chunk
            .set_mode(ChunkMode::Text)
            .set_environment(self.environment.clone());
        chunk.into_function().map_err(|error| match error {
            Error::SyntaxError { message, .. } => CommandError::new(format!(
                "ERR Error compiling {what}: {message:.ERROR_BYTES_MAX$}"
            )),
            other => self.explain(&other),
        })
    }

    pub fn call(&self, program: &Program, keys: Args, args: Args) -> Result<Value> {
        let list = |words: Args| -> mlua::Result<Table> {
            let table = self.lua.create_table_with_capacity(words.len(), 0)?;
            for (index, word) in (1..).zip(words) {
                table.raw_seti(index, mlua::LuaString::wrap(word))?;
            }
            Ok(table)
        };
        let input_len = keys
            .clone()
            .chain(args.clone())
            .map(|word| word.len() + 1)
            .sum();
        let lists = libraries::decoding(&self.lua, input_len, || Ok((list(keys)?, list(args)?)));
        let ran = lists.and_then(|(keys, args)| {
            self.run
                .call((&program.body, program.has_parameters, keys, args))
        });
        self.outcome(ran).map_err(|error| {
            let place = self.place.take().map(|place| format!(", on {place}"));
            let (text, name) = (error.text(), &program.name);
            CommandError::new(format!(
                "{text} script: {name}{}.",
                place.unwrap_or_default()
            ))
        })
    }

    /// Runs code that has no keys, no arguments and no result.
    pub fn call_unnamed(&self, body: &Function) -> Result {
        let outcome = self.outcome(self.run.call((body, false)));
        self.place.take();
        outcome.map(drop)
    }

    fn outcome(&self, ran: mlua::Result<(bool, Value)>) -> Result<Value> {
        let cause = match ran.map_err(|error| self.explain(&error))? {
            (true, result) => return Ok(result),
            (false, cause) => cause,
        };
        let shown = |bytes: &[u8]| {
            String::from_utf8_lossy(&bytes[..bytes.len().min(ERROR_BYTES_MAX)]).into_owned()
        };
        Err(match cause {
            Value::Error(error) => self.explain(&error),
            Value::Table(table) => match table.raw_get("err") {
                Ok(Value::String(text)) => CommandError::new(shown(&text.as_bytes())),
                _ => CommandError::fixed("ERR unknown error"),
            },
            Value::String(text) if text == "not enough memory" => self.out_of_memory(),
            Value::String(text) => CommandError::new(format!("ERR {}", shown(&text.as_bytes()))),
            other => CommandError::new(format!("ERR {}", other.type_name())),
        })
    }

    pub fn explain(&self, error: &Error) -> CommandError {
        match (root_cause(error), error.downcast_ref()) {
            (_, Some(Raised(reply))) => reply.clone(),
            (Error::MemoryError(_), _) => self.out_of_memory(),
            (cause, _) => CommandError::new(format!("ERR {:.ERROR_BYTES_MAX$}", text_of(cause))),
        }
    }

    fn out_of_memory(&self) -> CommandError {
        CommandError::new(format!(
            "ERR Script ran out of memory (script-max-memory-bytes is {})",
            self.memory_limit.get()
        ))
    }
}

/// No hook interrupts the compiler, and it takes quadratic time over a chain of these words.
fn check_compilable(code: &[u8]) -> Result {
    // A digit parts words, since a number can run into one.
    let words = code.split(|byte| !byte.is_ascii_alphabetic());
    let mut jumps = words.filter(|word| matches!(*word, b"and" | b"or" | b"elseif" | b"break"));
    match jumps.nth(JUMPS_MAX) {
        None => Ok(()),
        Some(_) => Err(CommandError::new(format!(
            "ERR the script has 'and', 'or', 'elseif' and 'break' more than {JUMPS_MAX} times"
        ))),
    }
}

/// Once it fails, it fails for the rest of the command.
fn time_check(allowance: Rc<Cell<Allowance>>, switch: Arc<KillSwitch>) -> CheckTime {
    Rc::new(move || {
        if switch.is_killed() {
            return Err(raise(KILLED));
        }
        let Allowance { start, ms } = allowance.get();
        match start.elapsed() <= Duration::from_millis(ms) {
            true => Ok(()),
            false => Err(raise(CommandError::new(format!(
                "ERR Script ran for too long, and was undone (script-max-time-ms is {ms})"
            )))),
        }
    })
}

fn root_cause(error: &Error) -> &Error {
    match error {
        Error::CallbackError { cause, .. } => root_cause(cause),
        cause => cause,
    }
}

fn text_of(cause: &Error) -> String {
    match cause {
        Error::RuntimeError(text) | Error::MemoryError(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Turns mlua's wrapping of an error from Rust into what a script would catch in Redis.
fn unwrap_error(lua: &Lua, caught: Value) -> mlua::Result<Value> {
    let Value::Error(error) = caught else {
        return Ok(caught);
    };
    match error.downcast_ref() {
        Some(Raised(reply)) => api::tagged(lua, "err", reply.text().as_bytes()),
        None => lua
            .create_string(text_of(root_cause(&error)))
            .map(Value::String),
    }
}

/// The innermost line of the user's own code.
fn place_in_script(lua: &Lua) -> Option<String> {
    let place_at = |level| {
        lua.inspect_stack(level, |frame| {
            let source = frame
                .source()
                .source
                .filter(|source| source.starts_with("@user_"))?;
            Some(format!("{source:.64}:{}", frame.current_line()?))
        })
    };
    (0..32).map_while(place_at).flatten().next()
}
