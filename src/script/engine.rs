//! The engine is a shard's entry point to scripting: it manages scripts and functions, and runs
//! them.

use std::sync::Arc;

use super::api::{self, CommandExecutor};
use super::cache::ScriptCache;
use super::flags::ScriptFlags;
use super::flush_mode::check_flush_mode;
use super::functions::{Functions, StoredLibrary};
use super::kill_switch::KillSwitch;
use super::program::Program;
use super::sandbox::{KILLED, Sandbox};
use super::shared_scripts::SharedScripts;
use super::to_reply;
use crate::commands::{Args, CommandError, Result, ScriptSource, ScriptVerb};
use crate::config::Config;
use crate::record::OpBuffer;
use crate::resp::Reply;
use crate::store::Definitions;

/// One shard's Lua state, with its cached scripts and its functions.
pub struct Engine {
    sandbox: Sandbox,
    cache: ScriptCache,
    functions: Functions,
    switch: Arc<KillSwitch>,
}

/// A program with its keys and arguments, ready to run.
pub struct Invocation<'a> {
    program: Program,
    pub flags: ScriptFlags,
    pub keys: Args<'a>,
    args: Args<'a>,
}

impl Engine {
    /// Creates an engine. `shared_scripts` is given only on a server with several shards.
    pub fn new(switch: Arc<KillSwitch>, shared_scripts: Option<Arc<SharedScripts>>) -> Self {
        let sandbox = Sandbox::new(switch.clone());
        Self {
            sandbox: sandbox.expect("no limit applies yet, and the set-up is our own"),
            functions: Functions::new(shared_scripts.is_some()),
            cache: ScriptCache::new(shared_scripts),
            switch,
        }
    }

    /// Frees the garbage that past scripts have left. Lua collects only while it runs.
    pub fn release_spare_memory(&self) -> Result {
        self.sandbox.release_spare_memory()
    }

    /// Whether the compiled functions are those of this version of the definitions.
    #[inline]
    pub fn has_current_functions(&self, version: u64, config: &Config) -> bool {
        self.functions.is_current(version, config)
    }

    /// Notes that the definitions have been replaced, so that their versions mean something else.
    pub fn invalidate_functions(&mut self) {
        self.functions.invalidate();
    }

    /// Returns the stored state of the libraries that may be out of date, for `update_libraries`.
    pub fn take_outdated_libraries(&mut self, definitions: &Definitions) -> Vec<StoredLibrary> {
        self.functions.take_outdated(definitions)
    }

    pub fn update_libraries(&mut self, stored: Vec<StoredLibrary>, config: &Config) {
        self.functions.update(&self.sandbox, stored, config);
    }

    /// Carries out a command that manages scripts and returns `None`, or returns the invocation
    /// that a command such as `EVAL` asks for. A change to the functions is emitted into `ops`.
    pub fn prepare<'a>(
        &mut self,
        verb: ScriptVerb,
        mut args: Args<'a>,
        config: &Config,
        reply: &mut Reply,
        ops: &mut OpBuffer,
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
                self.functions
                    .manage(&self.sandbox, verb, args, reply, ops)?
            }
        }
        Ok(None)
    }

    /// Runs a script or a function, and writes its result to `reply`. After an error, the caller
    /// must roll back the script's writes and discard what is in `reply`.
    pub fn run(
        &self,
        call: Invocation,
        executor: &mut dyn CommandExecutor,
        reply: &mut Reply,
    ) -> Result {
        let Invocation {
            program,
            keys,
            args,
            ..
        } = call;
        self.switch.start();
        let value = api::with_executor(executor, || self.sandbox.call(&program, keys, args));
        let result = value.and_then(|value| {
            to_reply::write(
                value,
                *executor.protocol(),
                self.sandbox.check_time(),
                reply,
            )
            .map_err(|error| self.sandbox.explain(&error))
        });
        if self.switch.finish() {
            result.and(Err(KILLED))
        } else {
            result
        }
    }

    fn find<'a>(
        &mut self,
        source: ScriptSource,
        is_read_only: bool,
        mut args: Args<'a>,
    ) -> Result<Invocation<'a>> {
        let word = args.bytes()?;
        let (program, keys) = match source {
            ScriptSource::Text => {
                let keys = take_keys(&mut args, CommandError::NOT_AN_INTEGER)?;
                (self.cache.load(&self.sandbox, word, false)?, keys)
            }
            ScriptSource::Sha => {
                let missing = CommandError::fixed("NOSCRIPT No matching script. Please use EVAL.");
                let program = self.cache.find(&self.sandbox, word)?.ok_or(missing)?;
                (program, take_keys(&mut args, CommandError::NOT_AN_INTEGER)?)
            }
            ScriptSource::FunctionName => {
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
