//! These commands run and manage scripts. The shard passes them to the `script` module.

use super::{
    Allowed, Command, Flags, FunctionVerb, Keys, Redaction, Scope, ScriptSource, ScriptVerb,
};

/// Declares a command that runs a script or a function.
const fn runner(name: &'static str, source: ScriptSource, is_read_only: bool) -> Command {
    let verb = ScriptVerb::Run {
        source,
        is_read_only,
    };
    let flags = if is_read_only {
        Flags::READONLY
    } else {
        Flags::empty()
    };
    Command::script(name, -3, Keys::OnlyCounted { count_at: 2 }, verb)
        .with(flags)
        .redacted(Redaction::EMBEDDED_COMMAND)
}

/// Declares a command that manages scripts or functions, and names no key.
const fn manager(name: &'static str, arity: i8, verb: ScriptVerb) -> Command {
    Command::script(name, arity, Keys::None, verb)
}

pub static COMMANDS: &[Command] = &[
    runner("eval", ScriptSource::Text, false).about("Runs a Lua script as one atomic write."),
    runner("eval_ro", ScriptSource::Text, true).about("Runs a Lua script that only reads."),
    runner("evalsha", ScriptSource::Sha, false).about("Runs a cached script, named by its SHA-1."),
    runner("evalsha_ro", ScriptSource::Sha, true).about("Runs a cached script that only reads."),
    runner("fcall", ScriptSource::FunctionName, false)
        .about("Runs a function as one atomic write."),
    runner("fcall_ro", ScriptSource::FunctionName, true).about("Runs a function that only reads."),
    Command::container("script", -2, SCRIPT)
        .allowed(Allowed::WHILE_LOADING)
        .about("Manages the cache of scripts."),
    Command::container("function", -2, FUNCTION).about("Manages the libraries of functions."),
];

static SCRIPT: &[Command] = &[
    manager("script|load", 3, ScriptVerb::Load)
        .on(Scope::ServerExclusive)
        .redacted(Redaction::EMBEDDED_COMMAND)
        .about("Caches a script, and returns its SHA-1."),
    manager("script|exists", -3, ScriptVerb::Exists).about("Tells which scripts are cached."),
    manager("script|flush", -2, ScriptVerb::Flush)
        .on(Scope::ServerExclusive)
        .about("Empties the cache."),
    Command::help("script|help", 2),
];

static FUNCTION: &[Command] = &[
    manager(
        "function|load",
        -3,
        ScriptVerb::Function(FunctionVerb::Load),
    )
    .on(Scope::Definitions)
    .with(Flags::WRITE)
    .redacted(Redaction::EMBEDDED_COMMAND)
    .about("Loads a library, or a single function from a name and a body."),
    manager(
        "function|list",
        -2,
        ScriptVerb::Function(FunctionVerb::List),
    )
    .about("Describes the libraries."),
    manager(
        "function|delete",
        3,
        ScriptVerb::Function(FunctionVerb::Delete),
    )
    .on(Scope::Definitions)
    .with(Flags::WRITE)
    .about("Removes a library."),
    manager(
        "function|flush",
        -2,
        ScriptVerb::Function(FunctionVerb::Flush),
    )
    .on(Scope::Definitions)
    .with(Flags::WRITE)
    .about("Removes all libraries."),
    manager(
        "function|stats",
        2,
        ScriptVerb::Function(FunctionVerb::Stats),
    )
    .about("Counts the libraries and functions."),
    Command::help("function|help", 2),
];
