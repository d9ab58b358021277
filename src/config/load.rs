//! `load` builds the configuration from the file, the environment and the flags, and checks it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, value_parser};

use super::choices::{Durability, ReplicationRole};
use super::declarations::{Config, SETTINGS, Setting};
use super::error::{ConfigError, SettingOrigin};
use super::file::SettingsFile;
use super::loaded::LoadedConfig;
use super::tls_files::TlsFiles;

const FILE_FLAG: &str = "config";
const COMPLETIONS_FLAG: &str = "completions";
const FILE_VARIABLE: &str = "RUVIO_CONFIG";
const DEFAULT_FILE: &str = "./ruvio.toml";
const EXAMPLES: &str = "\
Examples:
  ruvio                                             Keeps its data in ./data
  ruvio --durability memory                         Stores nothing
  ruvio --shards 4                                  Uses four cores, on ports 6379 to 6382
  ruvio --config /etc/ruvio/ruvio.toml              Takes its settings from a file
  ruvio coordinator --config coordinator.toml       Fails servers over; it has a --help of its own";

/// Loads the settings. Later sources win: defaults, file, environment, flags. `args` starts with
/// the program's name.
pub fn load(
    args: impl IntoIterator<Item = OsString>,
    env: impl Fn(&str) -> Option<OsString>,
) -> Result<LoadedConfig, ConfigError> {
    let args = Vec::from_iter(args);
    let matches = command().try_get_matches_from(&args);
    let mut matches = matches.map_err(|error| hide_stray_word(error, &args))?;
    if let Some(shell) = matches.remove_one(COMPLETIONS_FLAG) {
        return Err(ConfigError::WantsCompletions(shell));
    }
    let mut flag = |name: &str| matches.remove_one::<OsString>(name);
    let file = flag(FILE_FLAG)
        .or_else(|| env(FILE_VARIABLE).filter(|path| !path.is_empty()))
        .or_else(|| {
            // A link to a file that is missing must be an error, and not mean the defaults.
            let is_there = Path::new(DEFAULT_FILE).symlink_metadata().is_ok();
            is_there.then(|| DEFAULT_FILE.into())
        })
        .map(|path| {
            std::path::absolute(&path).map_err(|cause| ConfigError::Read {
                path: path.into(),
                cause,
            })
        })
        .transpose()?;

    let mut config = Config::default();
    let mut origins = HashMap::new();
    if let Some(path) = &file {
        origins = SettingsFile::read(path)?.apply_to(&mut config)?;
    }
    for setting in SETTINGS {
        for (value, origin) in [
            (
                env(setting.variable),
                SettingOrigin::Variable(setting.variable),
            ),
            (flag(setting.name), SettingOrigin::Flag(setting.name)),
        ] {
            let Some(value) = value else { continue };
            let outcome = setting.set(&mut config, value.as_encoded_bytes());
            outcome.map_err(|cause| origin.error(cause))?;
            origins.insert(setting.name, origin);
        }
    }

    let paths = [&config.tls_cert, &config.tls_key, &config.tls_ca];
    let tls = TlsFiles::of(paths, config.tls_auth_clients)
        .map_err(|[given, missing]| origins[given].error(format!("it needs {missing}")))?;
    // The default address passes this check, so an address that fails has an origin. Whether the
    // ACL file has a password for every user is checked when that file is read.
    let protected =
        config.check_protected(config.requirepass.is_some() || config.aclfile.is_some());
    protected.map_err(|cause| {
        let is_open = !config.address.ip().to_canonical().is_loopback();
        let name = if is_open {
            "address"
        } else {
            "replication-listen"
        };
        origins[name].error(cause)
    })?;
    check_replication(&config).map_err(|(name, cause)| origins[name].error(cause))?;
    for (name, port) in [
        ("address", config.address.port()),
        ("advertised-port", config.advertised_port),
        (
            "replication-listen",
            config
                .replication_listen
                .map_or(0, |address| address.port()),
        ),
    ] {
        if usize::from(port) + super::endpoint::port_count(config.shards) - 1 > u16::MAX.into() {
            let shards = config.shards;
            let cause = format!("{shards} shards need the ports from {port} on, past 65535");
            return Err(origins[name].error(cause));
        }
    }
    Ok(LoadedConfig {
        config,
        file,
        tls,
        origins,
    })
}

/// Redacts a word that belongs to no flag, since it may be the rest of a password that lacks its
/// quotes.
fn hide_stray_word(mut error: clap::Error, args: &[OsString]) -> clap::Error {
    let names_password = |arg: &OsString| {
        let mut secrets = SETTINGS.iter().filter(|setting| setting.is_secret());
        secrets.any(|setting| arg.to_string_lossy().contains(setting.name))
    };
    if error.kind() == ErrorKind::UnknownArgument
        && args.iter().any(names_password)
        && let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidArg)
        && !word.starts_with("--")
    {
        error.insert(
            ContextKind::InvalidArg,
            ContextValue::String("(redacted)".into()),
        );
    }
    error
}

/// Refuses a variable that is one typo away from the variable of a setting which is not given.
/// Ignoring it could mean no password, or a new database. Other variables may belong to other
/// programs.
pub fn check_variables(
    loaded: &LoadedConfig,
    names: impl IntoIterator<Item = OsString>,
) -> Result<(), ConfigError> {
    let settings = SETTINGS.iter();
    let known =
        settings.map(|setting| (setting.variable, loaded.origins.contains_key(setting.name)));
    let known = Vec::from_iter(known.chain([(FILE_VARIABLE, loaded.file.is_some())]));
    for name in names {
        let given = name.to_string_lossy();
        if !given.starts_with("RUVIO_") || known.iter().any(|(variable, _)| *variable == given) {
            continue;
        }
        for &(variable, is_set) in &known {
            if !is_set && strsim::damerau_levenshtein(&given, variable) == 1 {
                let cause =
                    format!("it is not set, but {given} is. Correct that name, or unset it");
                return Err(SettingOrigin::Variable(variable).error(cause));
            }
        }
    }
    Ok(())
}

/// Checks that the replication settings fit together. The error has the name of the setting at
/// fault, which differs from its default and so has an origin.
fn check_replication(config: &Config) -> Result<(), (&'static str, String)> {
    let is_replica = config.replication_role == ReplicationRole::Replica;
    let uses = [
        (
            "replication-role",
            config.replication_role != ReplicationRole::Off,
        ),
        ("replication-listen", config.replication_listen.is_some()),
        ("min-replicas-to-write", config.min_replicas_to_write > 0),
    ];
    let (name, cause) = match uses.into_iter().find(|(_, is_used)| *is_used) {
        Some((name, _)) if config.durability == Durability::Memory => (
            name,
            "replication needs a log: choose a durability other than memory",
        ),
        _ if is_replica && config.replication_primary.is_none() => {
            ("replication-role", "a replica needs replication-primary")
        }
        _ if !is_replica && config.replication_primary.is_some() => (
            "replication-primary",
            "it needs the replication-role replica",
        ),
        _ => return Ok(()),
    };
    Err((name, cause.into()))
}

/// Returns the definition of the command line. Clap only splits the arguments. Their values are
/// checked later, alike for all sources.
pub fn command() -> clap::Command {
    let file_help = format!(
        "A TOML file of settings. Variables override it, and flags override both.\n\
         [env: {FILE_VARIABLE}] [default: {DEFAULT_FILE}, if it exists]"
    );
    clap::Command::new("ruvio")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_help(EXAMPLES)
        .args_override_self(true)
        .next_line_help(true)
        .arg(option(FILE_FLAG).value_name("FILE").help(file_help))
        .args(SETTINGS.iter().map(setting_option))
        .arg(
            option(COMPLETIONS_FLAG)
                .value_name("SHELL")
                .value_parser(value_parser!(clap_complete::Shell))
                .help("Prints a script that completes these flags in a shell."),
        )
}

fn option(name: &'static str) -> Arg {
    Arg::new(name)
        .long(name)
        .value_parser(value_parser!(OsString))
}

fn setting_option(setting: &Setting) -> Arg {
    let syntax = (setting.syntax)();
    let default = setting.default_text();
    let option = option(setting.name)
        .value_name(syntax.placeholder)
        .allow_negative_numbers(true)
        // Clap would take a password that starts with a dash for a flag, and print it.
        .allow_hyphen_values(syntax.is_secret)
        .help(format!(
            "{}\nTakes {}. [env: {}] [default: {default}]",
            setting.help(),
            syntax.expected,
            setting.variable
        ));
    if (setting.to_toml)(&Config::default()).is_bool() {
        option.num_args(0..=1).default_missing_value("yes")
    } else {
        option
    }
}
