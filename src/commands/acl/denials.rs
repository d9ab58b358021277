//! Refusing what a user may not do, and `ACL LOG`, which keeps the latest refusals.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};

use super::grants::Lack;
use crate::commands::{Args, Card, Client, Command, CommandError, Control, Flags, Host, Result};
use crate::resp::{Request, excerpt};

const KEPT: usize = 128;
/// Within this time, the same refusal only counts again.
const MERGED_MS: u64 = 60_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Context {
    TopLevel,
    Transaction,
    Script,
}

#[derive(Default)]
pub struct Denials(Mutex<Log>);

#[derive(Default)]
struct Log {
    newest_first: VecDeque<Denial>,
    next_id: u64,
}

struct Denial {
    id: u64,
    /// The reason, the context, the object and the user's name.
    what: [String; 4],
    count: u64,
    client: String,
    first_ms: u64,
    last_ms: u64,
}

impl Denials {
    fn lock(&self) -> MutexGuard<'_, Log> {
        self.0.lock().expect("no holder panics")
    }
}

pub fn note(host: &dyn Host, client: &Client, context: Context, [reason, object, user]: [&str; 3]) {
    let context = match context {
        Context::TopLevel => "toplevel",
        Context::Transaction => "multi",
        Context::Script => "lua",
    };
    let (what, now_ms) = ([reason, context, object, user], host.now_micros() / 1000);
    let client = format!("{:.1024}", Card::of(client).line(host));
    let log = &mut *host.denials().lock();
    let is_same = |it: &Denial| it.what == what && now_ms.saturating_sub(it.last_ms) < MERGED_MS;
    let same = log.newest_first.iter().position(is_same);
    let earlier = same.and_then(|index| log.newest_first.remove(index));
    let (id, count, first_ms) = earlier.map_or((log.next_id, 0, now_ms), |it| {
        (it.id, it.count, it.first_ms)
    });
    log.next_id = log.next_id.max(id + 1);
    log.newest_first.truncate(KEPT - 1);
    log.newest_first.push_front(Denial {
        id,
        what: what.map(String::from),
        count: count + 1,
        client,
        first_ms,
        last_ms: now_ms,
    });
}

/// For a client that has logged in, or needs not.
pub fn check_access(
    host: &dyn Host,
    client: &Client,
    context: Context,
    command: &Command,
    request: Request,
) -> Result {
    if command.flags.contains(Flags::NO_AUTH) {
        return Ok(());
    }
    // Its connection is about to be closed.
    let user = host.users().get(client.user).ok_or(CommandError::NO_AUTH)?;
    let Err(lack) = user.check(command, request) else {
        return Ok(());
    };
    let (reason, object) = name_lack(lack, command);
    note(host, client, context, [reason, &object, &user.name]);
    let text = match lack {
        Lack::Command => explain(lack, command, &user.name),
        _ => format!("No permissions to access a {reason}"),
    };
    Err(CommandError::new(match context {
        Context::Script => format!("ERR ACL failure in script: {text}"),
        _ => format!("NOPERM {text}"),
    }))
}

fn name_lack(lack: Lack, command: &Command) -> (&'static str, String) {
    match lack {
        Lack::Command => ("command", command.name.trim_end_matches('|').into()),
        Lack::Key(key) => ("key", excerpt(key).into()),
        Lack::Channel(channel) => ("channel", excerpt(channel).into()),
    }
}

pub fn explain(lack: Lack, command: &Command, user: &str) -> String {
    let verb = if lack == Lack::Command {
        "run"
    } else {
        "access"
    };
    let (kind, object) = name_lack(lack, command);
    format!("User {user} has no permissions to {verb} the '{object}' {kind}")
}

pub fn show(cx: &mut Control, mut args: Args) -> Result {
    let (now_ms, reply) = (cx.host.now_micros() / 1000, &mut *cx.reply);
    let log = &mut cx.host.denials().lock().newest_first;
    if args.len() == 1 && args.keyword("RESET") {
        log.clear();
        reply.ok();
        return Ok(());
    }
    let count = args.optional_count(Args::i64)?.unwrap_or(10);
    let shown = log.iter().take(count.max(0) as usize);
    reply.array(shown.len());
    for denial in shown {
        reply.map(10);
        reply.bulk("count");
        reply.integer(denial.count as i64);
        for (name, text) in ["reason", "context", "object", "username"]
            .iter()
            .zip(&denial.what)
        {
            reply.bulk(name);
            reply.bulk(text);
        }
        reply.bulk("age-seconds");
        reply.double(now_ms.saturating_sub(denial.last_ms) as f64 / 1000.0);
        reply.bulk("client-info");
        reply.bulk(&denial.client);
        for (name, number) in [
            ("entry-id", denial.id),
            ("timestamp-created", denial.first_ms),
            ("timestamp-last-updated", denial.last_ms),
        ] {
            reply.bulk(name);
            reply.integer(number as i64);
        }
    }
    Ok(())
}
