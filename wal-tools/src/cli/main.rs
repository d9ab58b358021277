//! The `wal-tools` program parses its command line, calls the `wal_tools` library and prints the
//! report. `docs/WAL-TOOLS.md` is the manual.

mod args;
mod backup;
mod commands;
mod describe;
mod escape;
mod events;
mod keys;
mod output;
mod path_checks;
mod signals;
mod time;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use clap::error::ErrorKind;
use wal_tools::{Error, Tools};

use crate::args::Options;
use crate::output::Output;

const DAMAGED_OR_REFUSED: u8 = 1;
const WRONG_USAGE_OR_PATH: u8 = 2;

fn main() -> ExitCode {
    signals::catch_as_pid_1();
    let options = match Options::try_parse() {
        Ok(options) => options,
        Err(error) if error.kind() == ErrorKind::ValueValidation => {
            let text = error.to_string();
            let cause = text
                .rsplit_once("\n\n")
                .map_or(&*text, |(cause, _hint)| cause);
            let is_json = std::env::args_os().any(|arg| arg == "--json");
            let cause = cause.trim_start_matches("error: ");
            return fail(&mut Output::new(is_json), cause, WRONG_USAGE_OR_PATH);
        }
        Err(error) => {
            let text = error.to_string();
            let hidden = without_logins(text.clone());
            if hidden == text {
                error.exit();
            }
            let cause = hidden.lines().next().unwrap_or_default();
            let cause = cause.trim_start_matches("error: ");
            return fail(&mut Output::new(false), cause, WRONG_USAGE_OR_PATH);
        }
    };
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .with_writer(io::stderr)
        .with_ansi(false)
        .with_target(false)
        .without_time()
        .log_internal_errors(false)
        .init();

    let mut output = Output::new(options.json);
    let progress = output.progress.clone();
    let outcome = Tools::new(move |bytes| progress.inc(bytes))
        .map_err(|error| Error::Refused(format!("cannot start: {error}")))
        .and_then(|tools| keys::set_keys(&tools, &options).map(|()| tools))
        .and_then(|tools| commands::run(&tools, options.command, &mut output));
    output.hide_progress();
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => DAMAGED_OR_REFUSED.into(),
        Err(error) if error.is_bad_path() => fail(&mut output, error, WRONG_USAGE_OR_PATH),
        Err(error) if error.is_damage() => {
            let message = format!("{error}. `wal-tools verify` tells more");
            fail(&mut output, message, DAMAGED_OR_REFUSED)
        }
        Err(error) => fail(&mut output, error, DAMAGED_OR_REFUSED),
    }
}

/// Hides the login of any URL among the arguments. A URL that is given in place of a path, or as a
/// surplus argument, would otherwise be quoted with its password.
fn without_logins(message: String) -> String {
    std::env::args_os().fold(message, |message, arg| {
        let arg = arg.to_string_lossy();
        // A mistyped URL may lack its scheme, and then a colon tells a password from a file's name.
        let login = match arg.split_once("://") {
            Some((_, rest)) => rest.rsplit_once('@'),
            None => arg
                .rsplit_once('@')
                .filter(|(login, _)| login.contains(':')),
        };
        match login {
            Some((login, _)) => message.replace(&format!("{login}@"), "(redacted)@"),
            None => message,
        }
    })
}

fn fail(output: &mut Output, message: impl ToString, status: u8) -> ExitCode {
    let message = without_logins(message.to_string());
    let as_json = serde_json::json!({ "error": message });
    if !output.is_json || output.report(&as_json, |_| Vec::new()).is_err() {
        // If standard error fails too, only the exit status can report the failure.
        _ = writeln!(io::stderr(), "wal-tools: {}", escape::line(message));
    }
    status.into()
}
