//! The sandbox is the Lua state, with its limits on time and memory. `sandbox.lua` decides what
//! scripts can see.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use mlua::{Error, FromLua, Function, IntoLua, Lua, LuaOptions, LuaString, StdLib, Table, Value};

use super::api;
use super::compiler::compile;
use super::from_reply::tagged;
use super::kill_switch::KillSwitch;
use super::libraries::{self, Libraries};
use super::program::{Program, RegistryValue};
use super::raise::{Raised, raise};
use super::watchdog::{self, CheckTime, Watchdog};
use crate::commands::{Args, CommandError, Result};
use crate::config::Config;

/// The most loaded scripts, and the most functions.
pub const PROGRAMS_MAX: usize = 100_000;
/// The message of Lua's own error.
const NO_MEMORY: &str = "not enough memory";
/// A time limit that the sandbox's own work between two commands never reaches.
const UNLIMITED_TIME: Duration = Duration::from_secs(3600);
const ERROR_BYTES_MAX: usize = 16 << 10;
/// How many frames of Lua's stack are searched for the location of an error.
const SEARCHED_FRAMES_MAX: usize = 32;
pub const KILLED: CommandError =
    CommandError::fixed("ERR Script killed by user with SCRIPT KILL, and undone");

/// The Lua state that all of a shard's scripts and functions run in.
pub struct Sandbox {
    pub lua: Lua,
    /// The real `redis` table, of which scripts see a read-only view.
    pub api: Table,
    environment: Table,
    run: Function,
    clean_up: Function,
    /// Whether the last run was stopped before it could clean up.
    needs_clean_up: Cell<bool>,
    libraries: Libraries,
    watchdog: Watchdog,
    time_limit_ms: Rc<Cell<u64>>,
    check_time: CheckTime,
    /// Where the script was when its error was raised.
    error_location: Rc<Cell<Option<String>>>,
    memory_limit: Cell<usize>,
    /// The memory in use after the last full collection.
    live_bytes: Cell<usize>,
}

impl Sandbox {
    pub fn new(switch: Arc<KillSwitch>) -> mlua::Result<Self> {
        let standard = StdLib::TABLE | StdLib::STRING | StdLib::MATH;
        let lua = Lua::new_with(standard, LuaOptions::default())?;
        let time_limit_ms = Rc::new(Cell::new(0));
        let check_time = time_check(time_limit_ms.clone(), switch);
        // Another sandbox of this thread may have run out of time, and this one must not see that.
        watchdog::forget_deadline();
        let libraries = libraries::install(&lua, &check_time)?;

        let api = api::table(&lua, &check_time)?;
        let error_location = Rc::new(Cell::new(None));
        let check = check_time.clone();
        let recorded_location = error_location.clone();
        let services = (
            &api,
            lua.create_function(move |_, ()| check())?,
            loader(&lua, check_time.clone())?,
            watchdog::coroutine_watcher(&lua)?,
            lua.create_function(unwrap_error)?,
            lua.create_function(move |lua, error: Value| {
                recorded_location.set(location_in_script(lua));
                Ok(error)
            })?,
        );
        let set_up = lua.load(include_str!("sandbox.lua")).set_name("=sandbox");
        let (environment, run, clean_up) = set_up.call(services)?;
        let watchdog = Watchdog::new(&lua, check_time.clone())?;
        Ok(Self {
            lua,
            api,
            environment,
            run,
            clean_up,
            needs_clean_up: Cell::new(false),
            libraries,
            watchdog,
            time_limit_ms,
            check_time,
            error_location,
            memory_limit: Cell::new(0),
            live_bytes: Cell::new(0),
        })
    }

    /// Prepares for one command: cleans up after the previous command, and starts the time limit.
    pub fn begin(&self, config: &Config) -> Result {
        let limit = config.script_max_memory_bytes;
        self.memory_limit.set(limit);
        self.libraries.reset();
        if self.needs_clean_up.get() {
            self.start_watchdog(UNLIMITED_TIME)?;
            self.without_memory_limit(|| self.clean_up.call::<()>(()))?;
            self.needs_clean_up.set(false);
        }
        // Lua 5.1 does not collect garbage when it runs out of memory.
        if self.lua.used_memory()
            > self.live_bytes.get() + limit.saturating_sub(self.live_bytes.get()) / 4
        {
            self.collect_garbage()?;
        }
        self.time_limit_ms.set(config.script_max_time_ms);
        self.start_watchdog(Duration::from_millis(config.script_max_time_ms))?;
        let limited = self.lua.set_memory_limit(limit);
        limited.map(drop).map_err(|error| self.explain(&error))
    }

    fn start_watchdog(&self, limit: Duration) -> Result {
        self.watchdog.start(limit).map_err(|error| {
            CommandError::new(format!("ERR cannot start the timer for scripts: {error}"))
        })
    }

    /// Runs `work` with the memory limit lifted. This is for work that frees memory, and needs a
    /// little memory to do so.
    fn without_memory_limit(&self, work: impl FnOnce() -> mlua::Result<()>) -> Result {
        let outcome = self.lua.set_memory_limit(0).and_then(|limit| {
            let outcome = work();
            self.lua.set_memory_limit(limit).and(outcome)
        });
        outcome.map_err(|error| self.explain(&error))
    }

    /// Collects garbage if there is enough to be worth it. Each collection at most halves Lua's
    /// table of strings and its scratch buffer, so collections repeat while they free much.
    pub fn release_spare_memory(&self) -> Result {
        const WORTHWHILE_BYTES: usize = 1 << 20;
        let mut spare_bytes = self.lua.used_memory().saturating_sub(self.live_bytes.get());
        while spare_bytes >= WORTHWHILE_BYTES {
            let before = self.lua.used_memory();
            self.collect_garbage()?;
            spare_bytes = before.saturating_sub(self.lua.used_memory());
        }
        Ok(())
    }

    /// Runs a full collection, which also frees the registry values that have been dropped.
    pub fn collect_garbage(&self) -> Result {
        let collected = self.without_memory_limit(|| {
            self.lua.expire_registry_values();
            self.lua.gc_collect()
        });
        self.live_bytes.set(self.lua.used_memory());
        collected
    }

    /// Turns the registry values that have been dropped into garbage. `bytes` is roughly their
    /// size.
    pub fn release_dropped(&self, bytes: usize) -> Result {
        self.live_bytes.update(|live| live.saturating_sub(bytes));
        self.without_memory_limit(|| {
            self.lua.expire_registry_values();
            Ok(())
        })
    }

    /// Stores `value` in Lua's registry, so that it outlives the command.
    pub fn retain(&self, value: impl IntoLua) -> Result<RegistryValue> {
        let key = self.lua.create_registry_value(value);
        Ok(RegistryValue(Rc::new(
            key.map_err(|error| self.explain(&error))?,
        )))
    }

    pub fn fetch<T: FromLua>(&self, retained: &RegistryValue) -> Result<T> {
        let value = self.lua.registry_value(&retained.0);
        value.map_err(|error| self.explain(&error))
    }

    pub fn memory_limit(&self) -> usize {
        self.memory_limit.get()
    }

    pub fn check_time(&self) -> &CheckTime {
        &self.check_time
    }

    /// Checks that a program which has just been compiled may be kept. Fails if `count` programs
    /// are too many, or if too little memory would be left to run any program.
    pub fn check_room(&self, count: usize) -> Result {
        if count > PROGRAMS_MAX {
            return Err(too_many_programs());
        }
        let limit = self.memory_limit.get();
        let is_full = || self.lua.used_memory() > limit / 4 * 3;
        if is_full() {
            self.collect_garbage()?;
        }
        if is_full() {
            // What is refused becomes garbage, and the next command has to collect it.
            self.live_bytes.set(0);
            return Err(CommandError::new(format!(
                "ERR loaded scripts and functions can take at most three quarters of Lua's memory \
                 (script-max-memory-bytes is {limit})"
            )));
        }
        Ok(())
    }

    /// Compiles `code` for the scripts' environment. Errors give their location by `chunk_name`,
    /// and call the code `what`.
    pub fn compile(&self, code: &[u8], chunk_name: &str, what: &str) -> Result<Function> {
        let name = format!("@{chunk_name}");
        let compiled = compile(&self.lua, code, name.as_bytes(), &self.check_time);
        match compiled.map_err(|error| self.explain(&error))? {
            Ok(function) => {
                let confined = function.set_environment(self.environment.clone());
                confined.map_err(|error| self.explain(&error))?;
                Ok(function)
            }
            Err(message) if message == NO_MEMORY => Err(self.out_of_memory()),
            Err(message) => Err(CommandError::new(format!(
                "ERR Error compiling {what}: {}",
                truncated_message(&message.as_bytes())
            ))),
        }
    }

    pub fn call(&self, program: &Program, keys: Args, args: Args) -> Result<Value> {
        let list = |words: Args| -> mlua::Result<Table> {
            let table = self.lua.create_table_with_capacity(words.len(), 0)?;
            for (index, word) in (1..).zip(words) {
                (self.check_time)()?;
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
                .call((&*program.body.0, program.has_parameters, keys, args))
        });
        self.outcome(ran).map_err(|error| {
            let error_location = self
                .error_location
                .take()
                .map(|error_location| format!(", on {error_location}"));
            let text = error.text();
            let name = &program.name;
            CommandError::new(format!(
                "{text} script: {name}{}.",
                error_location.unwrap_or_default()
            ))
        })
    }

    /// Runs code that has no keys, no arguments and no result.
    pub fn call_unnamed(&self, body: &Function) -> Result {
        let outcome = self.outcome(self.run.call((body, false)));
        self.error_location.take();
        outcome.map(drop)
    }

    fn outcome(&self, ran: mlua::Result<(bool, Value)>) -> Result<Value> {
        self.needs_clean_up.set(ran.is_err());
        // Once time is up, a result or another error may come from work that was cut short.
        let ran = (self.check_time)().and(ran);
        let cause = match ran.map_err(|error| self.explain(&error))? {
            (true, result) => return Ok(result),
            (false, cause) => cause,
        };
        Err(match cause {
            Value::Error(error) => self.explain(&error),
            Value::Table(table) => match table.raw_get("err") {
                Ok(Value::String(text)) => CommandError::new(truncated_message(&text.as_bytes())),
                _ => CommandError::fixed("ERR unknown error"),
            },
            Value::String(text) if text == NO_MEMORY => self.out_of_memory(),
            Value::String(text) => {
                CommandError::new(format!("ERR {}", truncated_message(&text.as_bytes())))
            }
            other => CommandError::new(format!("ERR {}", other.type_name())),
        })
    }

    /// Converts a Lua error to the error reply that the client gets.
    pub fn explain(&self, error: &Error) -> CommandError {
        match (root_cause(error), error.downcast_ref()) {
            (_, Some(Raised(reply))) => reply.clone(),
            (Error::MemoryError(_), _) => self.out_of_memory(),
            (cause, _) => CommandError::new(format!("ERR {:.ERROR_BYTES_MAX$}", text_of(cause))),
        }
    }

    fn out_of_memory(&self) -> CommandError {
        // Garbage may be to blame, so the next command collects it.
        self.live_bytes.set(0);
        CommandError::new(format!(
            "ERR Script ran out of memory (script-max-memory-bytes is {})",
            self.memory_limit.get()
        ))
    }
}

pub fn too_many_programs() -> CommandError {
    CommandError::new(format!(
        "ERR at most {PROGRAMS_MAX} scripts, and as many functions, can be loaded"
    ))
}

/// Converts a message from Lua to text, cut to the longest length that an error may have.
fn truncated_message(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(ERROR_BYTES_MAX)]).into_owned()
}

/// Builds the sandbox's `loadstring`. A function that it compiles still has to be given the
/// scripts' environment.
fn loader(lua: &Lua, check_time: CheckTime) -> mlua::Result<Function> {
    lua.create_function(move |lua, (code, name): (LuaString, Option<LuaString>)| {
        let name = name.as_ref().unwrap_or(&code).as_bytes();
        Ok(match compile(lua, &code.as_bytes(), &name, &check_time)? {
            Ok(function) => (Some(function), None),
            Err(message) => (None, Some(message)),
        })
    })
}

/// Builds the sandbox's `CheckTime`. Once the check fails, it fails for the rest of the command.
fn time_check(limit_ms: Rc<Cell<u64>>, switch: Arc<KillSwitch>) -> CheckTime {
    Rc::new(move || {
        if switch.is_killed() {
            return Err(raise(KILLED));
        }
        if watchdog::has_expired() {
            return Err(raise(CommandError::new(format!(
                "ERR Script ran for too long, and was undone (script-max-time-ms is {})",
                limit_ms.get()
            ))));
        }
        Ok(())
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
        Some(Raised(reply)) => tagged(lua, "err", reply.text().as_bytes()),
        None => lua
            .create_string(text_of(root_cause(&error)))
            .map(Value::String),
    }
}

/// Returns the innermost line of the user's own code on Lua's stack.
fn location_in_script(lua: &Lua) -> Option<String> {
    let location_at = |level| {
        lua.inspect_stack(level, |frame| {
            let source = frame
                .source()
                .source
                .filter(|source| source.starts_with("@user_"))?;
            Some(format!("{source:.64}:{}", frame.current_line()?))
        })
    };
    (0..SEARCHED_FRAMES_MAX)
        .map_while(location_at)
        .flatten()
        .next()
}
