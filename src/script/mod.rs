//! Lua scripts and functions. None of this is stored; what a script writes is.

mod api;
mod cache;
mod compiler;
mod flags;
mod from_reply;
mod functions;
mod kill_switch;
mod libraries;
mod sandbox;
mod shared_scripts;
mod to_reply;
mod watchdog;

use std::sync::Arc;

pub use self::api::CommandExecutor;
use self::cache::Cache;
pub use self::flags::ScriptFlags;
pub use self::functions::Functions;
pub use self::kill_switch::KillSwitch;
use self::sandbox::{KILLED, Retained, Sandbox};
pub use self::shared_scripts::SharedScripts;
use crate::commands::{Args, CommandError, Result, ScriptVerb, Source};
use crate::config::Config;
use crate::resp::Reply;

pub struct Engine {
    sandbox: Sandbox,
    cache: Cache,
    pub functions: Functions,
    switch: Arc<KillSwitch>,
}

/// A compiled script or function.
#[derive(Clone)]
pub struct Program {
    body: Retained,
    /// Its SHA-1 or its name, for errors.
    name: std::rc::Rc<str>,
    flags: ScriptFlags,
    /// Whether it gets keys and arguments as parameters, rather than in `KEYS` and `ARGV`.
    has_parameters: bool,
}

/// A call that is ready to run.
pub struct Invocation<'a> {
    program: Program,
    pub flags: ScriptFlags,
    pub keys: Args<'a>,
    args: Args<'a>,
}

impl Engine {
    /// `texts` is for a server with several shards.
    pub fn new(switch: Arc<KillSwitch>, texts: Option<Arc<SharedScripts>>) -> Self {
        let sandbox = Sandbox::new(switch.clone());
        Self {
            sandbox: sandbox.expect("no limit applies yet, and the set-up is our own"),
            functions: Functions::new(texts.is_some()),
            cache: Cache::new(texts),
            switch,
        }
    }

    /// Frees the garbage that past scripts have left. Lua collects only while it runs.
    pub fn release_spare_memory(&self) -> Result {
        self.sandbox.release_spare_memory()
    }

    /// Carries out a command that manages scripts, or finds what is to be run.
    pub fn prepare<'a>(
        &mut self,
        verb: ScriptVerb,
        mut args: Args<'a>,
        config: &Config,
        reply: &mut Reply,
    ) -> Result<Option<Invocation<'a>>> {
        self.sandbox.begin(config)?;
        match verb {
            ScriptVerb::Run {
                source,
                is_read_only,
            } => {
                return self.find(source, is_read_only, args).map(Some);
            }
            ScriptVerb::Load => {
                let program = self.cache.load(&self.sandbox, args.bytes()?, true)?;
                reply.bulk(&*program.name);
            }
            ScriptVerb::Exists => {
                reply.array(args.len());
                for sha in args {
                    reply.flag(self.cache.find(&self.sandbox, sha)?.is_some());
                }
            }
            ScriptVerb::Flush => {
                check_flush_mode(args, "ERR SCRIPT FLUSH only support SYNC|ASYNC option")?;
                self.cache.clear();
                self.sandbox.collect_garbage()?;
                reply.ok();
            }
            ScriptVerb::Function(verb) => {
                self.functions.manage(&self.sandbox, verb, args, reply)?
            }
        }
        Ok(None)
    }

    /// After an error, the caller must take back the script's writes and what is in `reply`.
    pub fn run(
        &self,
        call: Invocation,
        server: &mut dyn CommandExecutor,
        reply: &mut Reply,
    ) -> Result {
        let Invocation {
            program,
            keys,
            args,
            ..
        } = call;
        self.switch.start();
        let value = api::with_server(server, || self.sandbox.call(&program, keys, args));
        let result = value.and_then(|value| {
            to_reply::write(value, *server.protocol(), self.sandbox.check_time(), reply)
                .map_err(|error| self.sandbox.explain(&error))
        });
        match self.switch.finish() {
            true => result.and(Err(KILLED)),
            false => result,
        }
    }

    fn find<'a>(
        &mut self,
        source: Source,
        is_read_only: bool,
        mut args: Args<'a>,
    ) -> Result<Invocation<'a>> {
        let word = args.bytes()?;
        let (program, keys) = match source {
            Source::Text => {
                let keys = take_keys(&mut args, CommandError::NOT_AN_INTEGER)?;
                (self.cache.load(&self.sandbox, word, false)?, keys)
            }
            Source::Sha => {
                let missing = CommandError::fixed("NOSCRIPT No matching script. Please use EVAL.");
                let program = self.cache.find(&self.sandbox, word)?.ok_or(missing)?;
                (program, take_keys(&mut args, CommandError::NOT_AN_INTEGER)?)
            }
            Source::FunctionName => {
                let program = self.functions.get(word)?;
                let malformed = CommandError::fixed("ERR Bad number of keys provided");
                (program, take_keys(&mut args, malformed)?)
            }
        };
        let mut flags = program.flags;
        if is_read_only && flags.declares_writes() {
            let text = "ERR Can not execute a script with write flag using *_ro command.";
            return Err(CommandError::fixed(text));
        }
        if is_read_only {
            flags |= ScriptFlags::NO_WRITES;
        }
        Ok(Invocation {
            program,
            flags,
            keys,
            args,
        })
    }
}

fn take_keys<'a>(args: &mut Args<'a>, malformed: CommandError) -> Result<Args<'a>> {
    let count = usize::try_from(args.i64().map_err(|_| malformed)?)
        .map_err(|_| CommandError::fixed("ERR Number of keys can't be negative"))?;
    let too_many = CommandError::fixed("ERR Number of keys can't be greater than number of args");
    args.split_off(count).ok_or(too_many)
}

/// Either mode frees the memory at once.
fn check_flush_mode(mut args: Args, error: &'static str) -> Result {
    args.one_of(&[("SYNC", ()), ("ASYNC", ())]);
    args.finish().map_err(|_| CommandError::fixed(error))
}
