//! `CONFIG`: the settings of the running server.

use super::introspection::help;
use super::{Args, Command, CommandError, Control, Flags, Result, Scope};
use crate::config::{Config, Durability, SETTINGS, Setting};
use crate::glob::Glob;
use crate::resp::{REDACTED, announces_password, excerpt, quotable};

pub static COMMANDS: &[Command] =
    &[Command::container("config", -2, CONFIG).about("Reads, changes or saves the settings.")];

static CONFIG: &[Command] = &[
    Command::control("config|get", -3, get)
        .with(Flags::ADMIN)
        .about("Returns the settings whose names match any of the patterns."),
    Command::control("config|set", -4, set)
        .on(Scope::ServerInTurn)
        .with(Flags::ADMIN)
        .about("Changes settings, given as names and values: all of them or none."),
    Command::control("config|rewrite", 2, rewrite)
        .with(Flags::ADMIN)
        .about("Saves the settings to the file that the server was started with."),
    Command::control("config|resetstat", 2, resetstat)
        .on(Scope::Server)
        .with(Flags::ADMIN)
        .about("Zeroes the counters that INFO shows."),
    Command::control("config|help", 2, |control, _| help(control.reply, "config"))
        .about("Lists the subcommands of CONFIG."),
];

/// Each setting under its own name, and some under the name that Redis has for them too.
fn named_settings() -> impl Iterator<Item = (&'static str, &'static Setting)> {
    SETTINGS.iter().flat_map(|setting| {
        [setting.name]
            .into_iter()
            .chain(setting.alias)
            .map(move |name| (name, setting))
    })
}

pub fn setting_named(name: &[u8]) -> Option<&'static Setting> {
    let is_meant = |(known, _): &(&str, _)| known.as_bytes().eq_ignore_ascii_case(name);
    named_settings().find(is_meant).map(|(_, setting)| setting)
}

fn get(control: &mut Control, patterns: Args) -> Result {
    let config = control.host.config();
    let own = named_settings().map(|(name, setting)| (name, setting.show(config)));
    let mut unmatched: Vec<_> = own.chain(in_redis_terms(config)).collect();
    let mut matched = Vec::new();
    for pattern in patterns {
        let lower = pattern.to_ascii_lowercase();
        let glob = Glob::new(&lower)?;
        let found = unmatched.extract_if(.., |(name, _)| glob.matches(name.as_bytes()));
        // A client finds a plain name in the reply as it spelled it.
        matched.extend(found.map(|(name, value)| match name.as_bytes() {
            name if name == lower => (pattern, value),
            name => (name, value),
        }));
    }
    control.reply.map(matched.len());
    for (name, value) in matched {
        control.reply.bulk(name);
        control.reply.bulk(value);
    }
    Ok(())
}

/// The durability profile, under the names that tools written for Redis ask about.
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

fn set(control: &mut Control, args: Args) -> Result {
    let mut config = control.host.config().clone();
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
    control.host.set_config(config);
    control.reply.ok();
    Ok(())
}

/// In a request that `sets_password`, an unknown name may be a part of that password.
fn live_setting(name: &[u8], config: &Config, sets_password: bool) -> Result<&'static Setting> {
    let is_meant = |known: &str| known.as_bytes().eq_ignore_ascii_case(name);
    let is_derived = || {
        in_redis_terms(config)
            .iter()
            .any(|(term, _)| is_meant(term))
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

fn rewrite(control: &mut Control, _: Args) -> Result {
    let saved = control.host.rewrite_config();
    saved.map_err(|cause| CommandError::new(format!("ERR {cause}")))?;
    control.reply.ok();
    Ok(())
}

fn resetstat(control: &mut Control, _: Args) -> Result {
    control.host.reset_stats();
    control.reply.ok();
    Ok(())
}
