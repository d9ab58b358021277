//! The commands for transactions and scripts have no handler. They name a verb, which the shard
//! carries out.

/// The action of a command that controls a connection's transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionVerb {
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    Reset,
    Quit,
}

/// The action of a command that runs or manages scripts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScriptVerb {
    Run {
        source: ScriptSource,
        is_read_only: bool,
    },
    Load,
    Exists,
    Flush,
    Function(FunctionVerb),
}

/// The meaning of the first argument of a command that runs a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScriptSource {
    Text,
    Sha,
    FunctionName,
}

/// The action of a subcommand of `FUNCTION`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionVerb {
    Load,
    List,
    Delete,
    Flush,
    Stats,
}
