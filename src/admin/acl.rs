//! `ACL` manages the users, and `log_in` serves `AUTH` and `HELLO`.

use std::path::PathBuf;

use crate::acl::{
    AccessContext, DEFAULT_USER, Grants, User, Users, hash_password, may_stay_subscribed,
};
use crate::commands::{Allowed, Args, CATEGORIES, CommandError, Flags, Redaction, Result};
use crate::config::is_user_name;
use crate::resp::{Reply, excerpt, quotable};
use crate::shard::{ClientInfo, Control, ControlCommand};

/// A transaction that fails could not take a change back.
const CHANGES_USERS: Flags = Flags::ADMIN.union(Flags::NO_MULTI);

pub static COMMANDS: &[ControlCommand] = &[ControlCommand::container("acl", -2, ACL)
    .allowed(Allowed::WHILE_LOADING)
    .about("Manages the users.")];

static ACL: &[ControlCommand] = &[
    ControlCommand::control("acl|setuser", -3, setuser)
        .redacted(Redaction::from_word(2))
        .with(CHANGES_USERS)
        .about("Makes a user, or applies rules to one: all of them or none."),
    ControlCommand::control("acl|deluser", -3, deluser)
        .with(CHANGES_USERS)
        .about("Removes users, and closes their connections."),
    ControlCommand::control("acl|load", 2, load)
        .with(CHANGES_USERS)
        .about("Replaces all users by those of the file."),
    ControlCommand::control("acl|save", 2, save)
        .with(CHANGES_USERS)
        .about("Writes all users to the file."),
    ControlCommand::control("acl|getuser", 3, getuser)
        .with(Flags::ADMIN)
        .about("Describes a user."),
    ControlCommand::control("acl|list", 2, |cx, _| list(cx, User::describe))
        .with(Flags::ADMIN)
        .about("Returns each user's rules."),
    ControlCommand::control("acl|users", 2, |cx, _| list(cx, |user| user.name.clone()))
        .with(Flags::ADMIN)
        .about("Returns the users' names."),
    ControlCommand::control("acl|dryrun", -4, dryrun)
        .redacted(Redaction::embedded_command_before(4))
        .with(Flags::ADMIN)
        .about("Tells whether a user may run the command that follows."),
    ControlCommand::control("acl|log", -2, log)
        .with(Flags::ADMIN)
        .about("Returns the latest refusals and failed logins, or with RESET forgets them."),
    ControlCommand::control("acl|whoami", 2, whoami).about("Returns the connection's user."),
    ControlCommand::control("acl|cat", -2, cat)
        .about("Lists the categories, or the commands of one."),
    ControlCommand::control("acl|genpass", -2, genpass)
        .about("Makes a random password of 256 bits, or of as many as given."),
    ControlCommand::help("acl|help", 2),
];

/// A failure leaves an earlier login in force.
pub fn log_in(cx: &mut Control, name: &[u8], password: &[u8]) -> Result {
    let (users, given) = (cx.shard.context.users(), hash_password(password));
    let found = users.id_of(name).and_then(|id| Some((id, users.get(id)?)));
    if let Some((id, user)) = found.filter(|(_, user)| user.accepts(&given)) {
        if id != cx.client.user
            && !may_stay_subscribed(&cx.shard.server().broker, cx.client.id, user)
        {
            return Err(CommandError::fixed(
                "NOPERM That user cannot take over what the connection listens to",
            ));
        }
        (cx.client.user, cx.client.authenticated) = (id, true);
        return Ok(());
    }
    // A name that no user has may be a password in the wrong place.
    let name = found.map_or("(unknown)", |(_, user)| &user.name);
    let context = &cx.shard.context;
    let client = context.describe_client(&ClientInfo::of(cx.client));
    context.server().denials.add(
        AccessContext::TopLevel,
        ["auth", "AUTH", name],
        &client,
        context.clock().now_ms(),
    );
    Err(CommandError::fixed(
        "WRONGPASS invalid username-password pair or user is disabled.",
    ))
}

fn edit<T>(
    cx: &Control,
    edit: impl FnOnce(&mut Users) -> std::result::Result<T, String>,
) -> Result<T> {
    let edited = cx.shard.server().users.edit(cx.shard.config(), edit);
    edited.map_err(|cause| CommandError::new(format!("ERR {cause}")))
}

fn setuser(cx: &mut Control, mut args: Args) -> Result {
    let name = str::from_utf8(args.bytes()?)
        .ok()
        .filter(|name| is_user_name(name));
    let name = name.ok_or(CommandError::fixed(
        "ERR Usernames can't contain spaces or null characters, and have 1 to 256 bytes of UTF-8",
    ))?;
    edit(cx, |users| {
        let id = users.id_of(name.as_bytes());
        let mut user = id
            .and_then(|id| users.get(id).cloned())
            .unwrap_or(User::named(name));
        user.apply_all(args, cx.shard.commands())
            .map(|()| users.put(id, user))
    })?;
    cx.reply.ok();
    Ok(())
}

fn deluser(cx: &mut Control, names: Args) -> Result {
    let count = edit(cx, |users| {
        let ids = std::collections::BTreeSet::from_iter(names.filter_map(|name| users.id_of(name)));
        ids.iter().for_each(|id| users.remove(*id));
        match ids.contains(&DEFAULT_USER) {
            true => Err("The 'default' user cannot be removed".into()),
            false => Ok(ids.len()),
        }
    })?;
    cx.reply.count(count);
    Ok(())
}

fn file(cx: &Control) -> Result<PathBuf> {
    (cx.shard.config().aclfile.clone()).ok_or(CommandError::fixed(
        "ERR This server is not configured to use an ACL file: see --aclfile",
    ))
}

fn load(cx: &mut Control, _: Args) -> Result {
    let path = file(cx)?;
    let text = cx.shard.context.process().read_file(&path);
    edit(cx, |users| {
        let read = users.reread(&text?, cx.shard.config());
        *users = read.map_err(|cause| format!("{}, {cause}", path.display()))?;
        Ok(())
    })?;
    cx.reply.ok();
    Ok(())
}

fn save(cx: &mut Control, _: Args) -> Result {
    let path = file(cx)?;
    // Under the lock, so that two shards do not write the file at once.
    edit(cx, |users| {
        cx.shard
            .context
            .process()
            .replace_file(&path, &users.file_text())
    })?;
    cx.reply.ok();
    Ok(())
}

fn list(cx: &mut Control, describe: fn(&User) -> String) -> Result {
    cx.reply
        .bulks(cx.shard.context.users().all().into_iter().map(describe));
    Ok(())
}

fn getuser(cx: &mut Control, mut args: Args) -> Result {
    let (users, reply) = (cx.shard.context.users(), &mut *cx.reply);
    let Some(user) = users.id_of(args.bytes()?).and_then(|id| users.get(id)) else {
        reply.null();
        return Ok(());
    };
    reply.map(6);
    reply.bulk("flags");
    reply.set(user.flags().count());
    user.flags().for_each(|flag| reply.bulk(flag));
    reply.bulk("passwords");
    reply.bulks(user.passwords.iter().map(hex::encode));
    write_grants(&user.grants[0], reply);
    reply.bulk("selectors");
    reply.array(user.grants.len() - 1);
    for selector in &user.grants[1..] {
        reply.map(3);
        write_grants(selector, reply);
    }
    Ok(())
}

fn write_grants(grants: &Grants, reply: &mut Reply) {
    for (name, rules) in [
        ("commands", grants.describe_commands()),
        ("keys", grants.describe_keys()),
        ("channels", grants.describe_channels()),
    ] {
        reply.bulk(name);
        reply.bulk(rules);
    }
}

fn dryrun(cx: &mut Control, mut args: Args) -> Result {
    let missing =
        |kind, name| CommandError::new(format!("ERR {kind} '{}' not found", quotable(name)));
    let (users, name) = (cx.shard.context.users(), args.bytes()?);
    let user = users.id_of(name).and_then(|id| users.get(id));
    let user = user.ok_or_else(|| missing("User", name))?;
    let request = args.request().slice(3..usize::MAX);
    let verb = args.bytes()?;
    cx.shard
        .commands()
        .by_name(verb)
        .ok_or_else(|| missing("Command", verb))?;
    let (command, _) = cx.shard.commands().lookup(request)?;
    match user.check(command, request) {
        Err(missing) if !command.flags.contains(Flags::NO_AUTH) => {
            cx.reply.bulk(missing.explain(command, &user.name));
        }
        _ => cx.reply.ok(),
    }
    Ok(())
}

fn whoami(cx: &mut Control, _: Args) -> Result {
    let user = cx.shard.context.users().get(cx.client.user);
    cx.reply.bulk_or_null(user.map(|user| &user.name));
    Ok(())
}

fn cat(cx: &mut Control, args: Args) -> Result {
    let names = CATEGORIES.iter().map(|(name, _)| *name);
    let Some(word) = args.optional_count(Args::bytes)? else {
        cx.reply.bulks(names);
        return Ok(());
    };
    let category = names
        .clone()
        .find(|name| name.as_bytes().eq_ignore_ascii_case(word));
    let category = category
        .ok_or_else(|| CommandError::new(format!("ERR Unknown category '{}'", excerpt(word))))?;
    let mut commands = cx.shard.commands().runnable();
    commands.retain(|command| command.has_category(category));
    cx.reply.bulks(
        commands
            .iter()
            .map(|command| command.name.trim_end_matches('|')),
    );
    Ok(())
}

fn genpass(cx: &mut Control, args: Args) -> Result {
    let bits @ 1..=4096 = args.optional_count(Args::i64)?.unwrap_or(256) else {
        return Err(CommandError::fixed(
            "ERR ACL GENPASS argument must be the number of bits for the output password, a positive number up to 4096",
        ));
    };
    let mut bytes = [0; 512];
    let failure =
        |error| CommandError::new(format!("ERR the system gives no random bytes: {error}"));
    getrandom::fill(&mut bytes).map_err(failure)?;
    cx.reply
        .bulk(&hex::encode(bytes)[..(bits as usize).div_ceil(4)]);
    Ok(())
}

fn log(cx: &mut Control, mut args: Args) -> Result {
    let now_ms = cx.shard.context.clock().now_ms();
    let reply = &mut *cx.reply;
    let denials = &cx.shard.server().denials;
    if args.len() == 1 && args.keyword("RESET") {
        denials.clear();
        reply.ok();
        return Ok(());
    }
    let count = args.optional_count(Args::i64)?.unwrap_or(10);
    let shown = denials.newest(count.max(0) as usize);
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
