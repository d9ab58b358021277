//! `CONFIG` reads, changes and saves the settings of the running server.

use crate::commands::{Allowed, Args, CommandError, Flags, Redaction, Result, Scope};
use crate::config::{Config, Durability, SETTINGS, Setting};
use crate::glob::Glob;
use crate::resp::{REDACTED, Request, announces_password, excerpt, quotable};
use crate::shard::{Control, ControlCommand, Stats};

pub static COMMANDS: &[ControlCommand] = &[ControlCommand::container("config", -2, CONFIG)
    .allowed(Allowed::WHILE_LOADING)
    .about("Reads, changes or saves the settings.")];

static CONFIG: &[ControlCommand] = &[
    ControlCommand::control("config|get", -3, get)
        .redacted(Redaction::EMBEDDED_COMMAND)
        .with(Flags::ADMIN)
        .about("Returns the settings whose names match any of the patterns."),
    ControlCommand::control("config|set", -4, set)
        .redacted(Redaction::from_word(2).except(is_harmless_in_set))
        .on(Scope::ServerExclusive)
        .with(Flags::ADMIN)
        .about("Changes settings, given as names and values. Either all of them change, or none."),
    ControlCommand::control("config|rewrite", 2, rewrite)
        .with(Flags::ADMIN)
        .about("Saves the settings to the file that the server was started with."),
    ControlCommand::control("config|resetstat", 2, resetstat)
        .on(Scope::Server)
        .with(Flags::ADMIN)
        .about("Resets the counters that INFO shows."),
    ControlCommand::help("config|help", 2),
];

/// Returns each setting under its own name, and again under its Redis alias if it has one.
fn named_settings() -> impl Iterator<Item = (&'static str, &'static Setting)> {
    SETTINGS.iter().flat_map(|setting| {
        [setting.name]
            .into_iter()
            .chain(setting.alias)
            .map(move |name| (name, setting))
    })
}

fn setting_named(name: &[u8]) -> Option<&'static Setting> {
    let is_requested = |(known, _): &(&str, _)| known.as_bytes().eq_ignore_ascii_case(name);
    named_settings()
        .find(is_requested)
        .map(|(_, setting)| setting)
}

/// Returns whether a word of `CONFIG SET` may be shown in logs: a setting's name, or the value of a
/// setting that is not secret.
fn is_harmless_in_set(request: Request, index: usize) -> bool {
    let setting_at = |index| request.get(index).and_then(setting_named);
    if index.is_multiple_of(2) {
        setting_at(index).is_some()
    } else {
        setting_at(index - 1).is_some_and(|setting| !setting.is_secret())
    }
}

fn get(cx: &mut Control, patterns: Args) -> Result {
    let config = cx.shard.config();
    let own = named_settings().map(|(name, setting)| (name, setting.show(config)));
    let mut unmatched: Vec<_> = own.chain(in_redis_terms(config)).collect();
    let mut matched = Vec::new();
    for pattern in patterns {
        let lower = pattern.to_ascii_lowercase();
        let glob = Glob::new(&lower)?;
        let found = unmatched.extract_if(.., |(name, _)| glob.matches(name.as_bytes()));
        // A name without wildcards is returned as the client spelled it.
        matched.extend(found.map(|(name, value)| match name.as_bytes() {
            name if name == lower => (pattern, value),
            name => (name, value),
        }));
    }
    cx.reply.map(matched.len());
    for (name, value) in matched {
        cx.reply.bulk(name);
        cx.reply.bulk(value);
    }
    Ok(())
}

/// Returns the durability profile under the names that tools written for Redis ask about.
fn in_redis_terms(config: &Config) -> [(&'static str, String); 3] {
    let save = match (config.durability, config.snapshot_interval_ms) {
        (Durability::Snapshot, ms @ 1..) => format!("{} 1", ms.div_ceil(1000)),
        _ => String::new(),
    };
    let (appendonly, appendfsync) = match config.durability {
        Durability::Memory => ("no", "no"),
        Durability::Snapshot => ("yes", "no"),
        Durability::Everysec => ("yes", "everysec"),
        Durability::Always => ("yes", "always"),
    };
    [
        ("save", save),
        ("appendonly", appendonly.into()),
        ("appendfsync", appendfsync.into()),
    ]
}

fn set(cx: &mut Control, args: Args) -> Result {
    let mut config = cx.shard.config().clone();
    let had_password = config.requirepass.is_some();
    // As in Redis, every name is checked before any value.
    let mut changes: Vec<(&Setting, _, _)> = Vec::new();
    let sets_password = args.clone().any(announces_password);
    for (name, value) in args.pairs().ok_or(CommandError::SYNTAX)? {
        let setting = live_setting(name, &config, sets_password)?;
        if changes.iter().any(|(seen, ..)| seen.name == setting.name) {
            return Err(set_failed(name, "duplicate parameter"));
        }
        changes.push((setting, name, value));
    }
    for (setting, name, value) in changes {
        setting
            .set(&mut config, value)
            .and_then(|()| config.check_protected(config.requirepass.is_some() || !had_password))
            .map_err(|cause| set_failed(name, &cause))?;
    }
    cx.shard.context.set_config(config);
    cx.reply.ok();
    Ok(())
}

/// Returns the setting called `name`, if it can be changed while the server runs.
///
/// If the request `sets_password`, an unknown name may be a part of that password, so the error
/// does not show it.
fn live_setting(name: &[u8], config: &Config, sets_password: bool) -> Result<&'static Setting> {
    let is_requested = |known: &str| known.as_bytes().eq_ignore_ascii_case(name);
    let is_derived = || {
        in_redis_terms(config)
            .iter()
            .any(|(term, _)| is_requested(term))
    };
    match setting_named(name) {
        Some(setting) if setting.is_live => Ok(setting),
        None if !is_derived() => Err(CommandError::new(format!(
            "ERR Unknown option or number of arguments for CONFIG SET - '{}'",
            if sets_password && !announces_password(name) {
                REDACTED.into()
            } else {
                quotable(name)
            }
        ))),
        _ => Err(set_failed(name, "can't set immutable config")),
    }
}

fn set_failed(name: &[u8], cause: &str) -> CommandError {
    CommandError::new(format!(
        "ERR CONFIG SET failed (possibly related to argument '{}') - {cause}",
        excerpt(name)
    ))
}

fn rewrite(cx: &mut Control, _: Args) -> Result {
    let saved = cx.shard.context.process().rewrite_config(cx.shard.config());
    saved.map_err(|cause| CommandError::new(format!("ERR {cause}")))?;
    cx.reply.ok();
    Ok(())
}

fn resetstat(cx: &mut Control, _: Args) -> Result {
    cx.shard.context.stats = Stats::default();
    cx.reply.ok();
    Ok(())
}
