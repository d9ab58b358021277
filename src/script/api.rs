//! The `redis` table lets a script run commands, build replies and write to the server's log.

use mlua::{Lua, MultiValue, Table, Value};
use scoped_tls_hkt::scoped_thread_local;

use super::from_reply::{self, tagged};
use super::libraries::decoding;
use super::raise::raise;
use super::sha::sha1_hex;
use super::watchdog::CheckTime;
use crate::commands::{CommandError, Result};
use crate::resp::{OwnedRequest, Protocol, REDIS_VERSION, REQUEST_BYTES_MAX, Request, format_f64};

/// The server as a script sees it: `redis.call` and `redis.pcall` send their commands here.
pub trait CommandExecutor {
    /// Runs a command, and returns its encoded reply.
    fn call(&mut self, request: Request) -> Result<&[u8]>;

    /// Returns the protocol in which `call` encodes replies, which `redis.setresp` changes.
    fn protocol(&mut self) -> &mut Protocol;
}

// The executor is a thread-local because `redis.call` outlives any one run: a library can keep the
// function in a variable.
scoped_thread_local!(static mut EXECUTOR: for<'a> &'a mut (dyn CommandExecutor + 'a));

const LOG_DEBUG: i64 = 0;
const LOG_VERBOSE: i64 = 1;
const LOG_NOTICE: i64 = 2;
const LOG_WARNING: i64 = 3;
const REPL_ALL: i64 = 3;
const LOG_LINE_BYTES_MAX: usize = 1024;

/// Calls `run`, during which the commands of scripts go to `executor`.
pub fn with_executor<T>(executor: &mut dyn CommandExecutor, run: impl FnOnce() -> T) -> T {
    EXECUTOR.set(executor, run)
}

fn use_executor<T>(
    act: impl FnOnce(&mut dyn CommandExecutor) -> mlua::Result<T>,
) -> mlua::Result<T> {
    if !EXECUTOR.is_set() {
        return refuse("ERR commands cannot be run while a library is being loaded");
    }
    EXECUTOR.with(|executor| act(executor))
}

fn refuse<T>(text: &'static str) -> mlua::Result<T> {
    Err(raise(CommandError::fixed(text)))
}

/// Builds the `redis` table.
pub fn table(lua: &Lua, check_time: &CheckTime) -> mlua::Result<Table> {
    let [major, minor, patch] = <[i64; 3]>::try_from(Vec::from_iter(
        REDIS_VERSION.split('.').flat_map(str::parse),
    ))
    .expect("a version has three numbers");
    let api = lua.create_table_from([
        ("LOG_DEBUG", LOG_DEBUG),
        ("LOG_VERBOSE", LOG_VERBOSE),
        ("LOG_NOTICE", LOG_NOTICE),
        ("LOG_WARNING", LOG_WARNING),
        ("REPL_NONE", 0),
        ("REPL_AOF", 1),
        ("REPL_SLAVE", 2),
        ("REPL_REPLICA", 2),
        ("REPL_ALL", REPL_ALL),
        ("REDIS_VERSION_NUM", major << 16 | minor << 8 | patch),
    ])?;
    api.set("REDIS_VERSION", REDIS_VERSION)?;
    for (name, raises_errors) in [("call", true), ("pcall", false)] {
        let check_time = check_time.clone();
        let function =
            lua.create_function(move |lua, words| match call(lua, words, &check_time)? {
                Ok(reply) => Ok(reply),
                Err(error) if raises_errors => Err(raise(error)),
                Err(error) => tagged(lua, "err", error.text().as_bytes()),
            });
        api.set(name, function?)?;
    }
    api.set(
        "status_reply",
        lua.create_function(|lua, args| reply_table(lua, "ok", args))?,
    )?;
    api.set(
        "error_reply",
        lua.create_function(|lua, args| reply_table(lua, "err", args))?,
    )?;
    let check_time = check_time.clone();
    api.set(
        "sha1hex",
        lua.create_function(move |lua, args| sha1hex(lua, args, &check_time))?,
    )?;
    api.set("setresp", lua.create_function(setresp)?)?;
    api.set("log", lua.create_function(log)?)?;
    api.set("replicate_commands", lua.create_function(|_, ()| Ok(true))?)?;
    api.set(
        "set_repl",
        lua.create_function(|_, targets: i64| match targets {
            REPL_ALL => Ok(()),
            _ => refuse("ERR redis.set_repl() takes only REPL_ALL, since every write is logged"),
        })?,
    )?;
    Ok(api)
}

/// Runs the command of a `redis.call` or `redis.pcall`. The inner error is the command's error
/// reply, and the outer error is Lua's.
fn call(lua: &Lua, words: MultiValue, check_time: &CheckTime) -> mlua::Result<Result<Value>> {
    let request = match request_of(words, check_time)? {
        Ok(request) => request,
        Err(text) => return Ok(Err(CommandError::fixed(text))),
    };
    use_executor(|executor| match executor.call(request.borrow()) {
        Ok([b'-', text @ .., b'\r', b'\n']) => {
            Ok(Err(CommandError::new(String::from_utf8_lossy(text).into())))
        }
        Ok(mut reply) => decoding(lua, reply.len(), || {
            from_reply::read(lua, &mut reply, check_time)
        })
        .map(Ok),
        Err(error) => Ok(Err(error)),
    })
}

fn request_of(
    words: MultiValue,
    check_time: &CheckTime,
) -> mlua::Result<std::result::Result<OwnedRequest, &'static str>> {
    if words.is_empty() {
        return Ok(Err(
            "ERR Please specify at least one argument for this redis lib call",
        ));
    }
    let mut request = OwnedRequest::with_room_for(words.len());
    for word in words {
        check_time()?;
        match word {
            Value::String(text)
                if request.memory_bytes() + text.as_bytes().len() > REQUEST_BYTES_MAX =>
            {
                return Ok(Err("ERR the command is larger than 1 GiB"));
            }
            Value::String(text) => request.push(&text.as_bytes()),
            Value::Integer(number) => request.push(format_f64(number as f64, &mut [0; 48])),
            Value::Number(number) => request.push(format_f64(number + 0.0, &mut [0; 48])),
            _ => {
                return Ok(Err(
                    "ERR Lua redis lib command arguments must be strings or integers",
                ));
            }
        }
    }
    Ok(Ok(request))
}

fn reply_table(lua: &Lua, tag: &str, args: MultiValue) -> mlua::Result<Value> {
    let [Value::String(text)] = &args.into_vec()[..] else {
        return tagged(lua, "err", b"ERR wrong number or type of arguments");
    };
    let text = text.as_bytes();
    match text.strip_prefix(b"-").unwrap_or(&text) {
        _ if tag == "ok" => tagged(lua, tag, &text),
        // The first of several words is the error's code.
        text if text.contains(&b' ') => tagged(lua, tag, text),
        text => tagged(lua, tag, &[b"ERR ", text].concat()),
    }
}

fn sha1hex(lua: &Lua, args: MultiValue, check_time: &CheckTime) -> mlua::Result<String> {
    let Ok([value]) = <[Value; 1]>::try_from(args.into_vec()) else {
        return refuse("ERR wrong number of arguments");
    };
    match lua.coerce_string(value)? {
        Some(text) => sha1_hex(&text.as_bytes(), check_time),
        None => sha1_hex(b"", check_time),
    }
}

fn setresp(lua: &Lua, args: MultiValue) -> mlua::Result<()> {
    let Ok([version]) = <[Value; 1]>::try_from(args.into_vec()) else {
        return refuse("ERR redis.setresp() requires one argument.");
    };
    let protocol = match lua.coerce_integer(version)? {
        Some(2) => Protocol::Resp2,
        Some(3) => Protocol::Resp3,
        _ => return refuse("ERR RESP version must be 2 or 3."),
    };
    use_executor(|executor| {
        *executor.protocol() = protocol;
        Ok(())
    })
}

fn log(lua: &Lua, (level, parts): (Value, MultiValue)) -> mlua::Result<()> {
    if parts.is_empty() {
        return refuse("ERR redis.log() requires two arguments or more.");
    }
    let mut line = Vec::new();
    for part in parts {
        if let Some(text) = lua.coerce_string(part)? {
            let room = LOG_LINE_BYTES_MAX.saturating_sub(line.len());
            line.extend([b' '].iter().chain(&text.as_bytes()).take(room));
        }
    }
    let line = String::from_utf8_lossy(&line).replace(char::is_control, " ");
    match lua.coerce_number(level)?.map(|level| level as i64) {
        Some(LOG_DEBUG) => tracing::trace!("script:{line}"),
        Some(LOG_VERBOSE) => tracing::debug!("script:{line}"),
        Some(LOG_NOTICE) => tracing::info!("script:{line}"),
        Some(LOG_WARNING) => tracing::warn!("script:{line}"),
        Some(_) => return refuse("ERR Invalid log level."),
        None => return refuse("ERR First argument must be a number (log level)."),
    }
    Ok(())
}
