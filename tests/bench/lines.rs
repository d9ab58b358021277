//! These helpers send lines of text, which a server takes as inline commands.

use std::io::{Error, Result};
use std::ops::Range;

use crate::support::client::{Client, Reply};

const PIPELINE: usize = 1000;

/// Sends the lines at once. An error, also within a reply, is a failure.
pub fn pipeline(client: &mut Client, lines: &[String]) -> Result<Vec<Reply>> {
    for line in lines {
        client.send_raw(line.as_bytes())?;
        client.send_raw(b"\r\n")?;
    }
    let replies = lines.iter().map(|line| match client.receive()? {
        reply if has_error(&reply) => Err(Error::other(format!("{line} gave {reply:?}"))),
        reply => Ok(reply),
    });
    replies.collect()
}

fn has_error(reply: &Reply) -> bool {
    match reply {
        Reply::Array(items) => items.iter().any(has_error),
        reply => matches!(reply, Reply::Error(_)),
    }
}

pub fn call(client: &mut Client, line: &str) -> Result<Reply> {
    Ok(pipeline(client, &[line.into()])?.remove(0))
}

/// Runs the commands that `commands` returns for each number. Semicolons separate commands.
pub fn repeat(
    client: &mut Client,
    numbers: Range<usize>,
    commands: impl Fn(usize) -> String,
) -> Result<()> {
    for first in numbers.clone().step_by(PIPELINE) {
        let mut lines = Vec::new();
        for number in first..numbers.end.min(first + PIPELINE) {
            lines.extend(commands(number).split("; ").map(String::from));
        }
        pipeline(client, &lines)?;
    }
    Ok(())
}

/// Returns the number that is the reply, or the reply's first element.
pub fn count(client: &mut Client, line: &str) -> Result<usize> {
    let reply = call(client, line)?;
    let first = match &reply {
        Reply::Array(items) => items.first(),
        reply => Some(reply),
    };
    match first {
        Some(&Reply::Integer(count @ 0..)) => Ok(count as usize),
        _ => Err(Error::other(format!("{line} gave {reply:?}"))),
    }
}

pub fn memory_field(client: &mut Client, name: &str) -> Result<usize> {
    let info = call(client, "INFO memory")?;
    let mut lines = info.text().unwrap_or_default().lines();
    let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.parse().ok());
    value.ok_or_else(|| Error::other(format!("INFO has no {name}")))
}
