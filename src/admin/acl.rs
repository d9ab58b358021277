//! `ACL` manages the users and their permissions.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::acl::{DEFAULT_USER, Grants, User, Users, stored_rules};
use crate::commands::{Allowed, Args, CATEGORIES, CommandError, Flags, Redaction, Result, Scope};
use crate::config::is_user_name;
use crate::record::{DefinitionEdit, DefinitionKind, Op};
use crate::resp::{Reply, excerpt, quotable};
use crate::shard::{Control, ControlCommand, Wait};

/// The length of a password from `ACL GENPASS`, by default and at most.
const DEFAULT_PASSWORD_BITS: i64 = 256;
const PASSWORD_BITS_MAX: i64 = 4096;
/// How many entries `ACL LOG` returns without a count.
const DEFAULT_LOG_COUNT: i64 = 10;

/// All users are a part of every snapshot's index, which is read whole.
const STORED_USERS_BYTES_MAX: usize = 128 << 20;

/// The flags of the commands that change users. A failed transaction could not undo such a change.
const CHANGES_USERS: Flags = Flags::ADMIN.union(Flags::NO_MULTI);

pub static COMMANDS: &[ControlCommand] = &[ControlCommand::container("acl", -2, ACL)
    .allowed(Allowed::WHILE_LOADING)
    .about("Manages the users and their permissions.")];

static ACL: &[ControlCommand] = &[
    ControlCommand::control("acl|setuser", -3, setuser)
        .on(Scope::Definitions)
        .redacted(Redaction::from_word(2))
        .with(CHANGES_USERS)
        .about("Creates or changes a user. Either all of the rules are applied, or none."),
    ControlCommand::control("acl|deluser", -3, deluser)
        .on(Scope::Definitions)
        .with(CHANGES_USERS)
        .about("Removes users, and closes their connections."),
    ControlCommand::control("acl|load", 2, load)
        .with(CHANGES_USERS)
        .about("Replaces all users with the users in the ACL file."),
    ControlCommand::control("acl|save", 2, save)
        .with(CHANGES_USERS)
        .about("Writes all users to the ACL file."),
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
        .about("Checks whether a user may run the given command, without running it."),
    ControlCommand::control("acl|log", -2, log)
        .with(Flags::ADMIN)
        .about("Returns the latest denied commands and failed logins. RESET clears them."),
    ControlCommand::control("acl|whoami", 2, whoami).about("Returns the connection's user."),
    ControlCommand::control("acl|cat", -2, cat)
        .about("Lists the ACL categories, or the commands in the given category."),
    ControlCommand::control("acl|genpass", -2, genpass)
        .about("Generates a random password of 256 bits, or of the given number of bits."),
    ControlCommand::help("acl|help", 2),
];

/// Runs `edit` under the lock on the server's users.
fn edit_users<T>(
    cx: &Control,
    edit: impl FnOnce(&mut Users) -> std::result::Result<T, String>,
) -> Result<T> {
    let edited = cx.shard.server().users.edit(cx.shard.config(), edit);
    edited.map_err(|cause| CommandError::new(format!("ERR {cause}")))
}

/// Changes some users, and returns how many. `edit` changes a table, and returns the users' names.
///
/// With an ACL file, the change is made in memory, and `ACL SAVE` keeps it. Otherwise it becomes a
/// record, and takes effect when that is released. `None` means that the command must wait.
fn change_users(
    cx: &mut Control,
    edit: impl FnOnce(&mut Users) -> std::result::Result<Vec<String>, String>,
) -> Result<Option<usize>> {
    if cx.shard.config().aclfile.is_some() {
        return Ok(Some(edit_users(cx, edit)?.len()));
    }
    if let Some(error) = cx.shard.db.write_block() {
        return Err(error.clone());
    }
    // Rules are applied to the published users, which must include every earlier change.
    let must_wait = cx.shard.observers.definitions.has_unpublished();
    cx.client.waiting = must_wait.then_some(Wait::Definitions);
    if must_wait {
        return Ok(None);
    }
    let mut users = Users::clone(&cx.shard.server().users.latest());
    let refusal = |cause| CommandError::new(format!("ERR {cause}"));
    let names = edit(&mut users).map_err(refusal)?;
    users.check_protected(cx.shard.config()).map_err(refusal)?;
    for name in &names {
        let user = users.id_of(name.as_bytes()).and_then(|id| users.get(id));
        store_user(cx, name, user)?;
    }
    if users.get(cx.client.user).is_none() {
        cx.close_after_reply();
    }
    Ok(Some(names.len()))
}

/// Emits the op that stores a user, or with `None` deletes it.
fn store_user(cx: &mut Control, name: &str, user: Option<&User>) -> Result {
    let kind = DefinitionKind::User;
    let Some(user) = user else {
        cx.emit(&Op::of_shard(name.as_bytes(), DefinitionEdit::Delete(kind)));
        return Ok(());
    };
    let rules = stored_rules(user, cx.shard.config());
    let definitions = cx.shard.keyspace().definitions();
    let old_bytes = definitions
        .get(kind, name.as_bytes())
        .map_or(0, |old| old.len());
    if rules.len() > old_bytes
        && definitions.bytes_of(kind) - old_bytes + rules.len() > STORED_USERS_BYTES_MAX
    {
        return Err(CommandError::fixed(
            "ERR the rules of all users would take more than 128 MiB",
        ));
    }
    let body = rules.as_bytes();
    cx.emit(&Op::of_shard(
        name.as_bytes(),
        DefinitionEdit::Set { kind, body },
    ));
    Ok(())
}

fn setuser(cx: &mut Control, mut args: Args) -> Result {
    let name = str::from_utf8(args.bytes()?)
        .ok()
        .filter(|name| is_user_name(name));
    let name = name.ok_or(CommandError::fixed(
        "ERR Usernames can't contain spaces or null characters, and have 1 to 256 bytes of UTF-8",
    ))?;
    let table = cx.shard.commands();
    let changed = change_users(cx, |users| {
        let id = users.id_of(name.as_bytes());
        let mut user = id
            .and_then(|id| users.get(id).cloned())
            .unwrap_or(User::named(name));
        user.apply_all(args, table)?;
        users.put(id, user);
        Ok(vec![name.into()])
    })?;
    if changed.is_some() {
        cx.reply.ok();
    }
    Ok(())
}

fn deluser(cx: &mut Control, names: Args) -> Result {
    let deleted = change_users(cx, |users| {
        let ids = BTreeSet::from_iter(names.filter_map(|name| users.id_of(name)));
        if ids.contains(&DEFAULT_USER) {
            return Err("The 'default' user cannot be removed".into());
        }
        let mut names = Vec::new();
        for id in ids {
            names.extend(users.get(id).map(|user| user.name.clone()));
            users.remove(id);
        }
        Ok(names)
    })?;
    if let Some(count) = deleted {
        cx.reply.count(count);
    }
    Ok(())
}

fn acl_file_path(cx: &Control) -> Result<PathBuf> {
    cx.shard.config().aclfile.clone().ok_or(CommandError::fixed(
        "ERR This server is not configured to use an ACL file: see --aclfile",
    ))
}

fn load(cx: &mut Control, _: Args) -> Result {
    let path = acl_file_path(cx)?;
    let text = cx.shard.context.process().read_file(&path);
    edit_users(cx, |users| {
        let read = users.reread(&text?, cx.shard.config());
        *users = read.map_err(|cause| format!("{}, {cause}", path.display()))?;
        Ok(())
    })?;
    cx.reply.ok();
    Ok(())
}

fn save(cx: &mut Control, _: Args) -> Result {
    let path = acl_file_path(cx)?;
    let process = cx.shard.context.process();
    // The file is written under the users' lock, so that two shards do not write it at once.
    edit_users(cx, |users| process.replace_file(&path, &users.file_text()))?;
    cx.reply.ok();
    Ok(())
}

fn list(cx: &mut Control, describe: fn(&User) -> String) -> Result {
    let users = cx.shard.context.users().all();
    cx.reply.bulks(users.into_iter().map(describe));
    Ok(())
}

fn getuser(cx: &mut Control, mut args: Args) -> Result {
    let users = cx.shard.context.users();
    let reply = &mut *cx.reply;
    let Some(user) = users.id_of(args.bytes()?).and_then(|id| users.get(id)) else {
        reply.null();
        return Ok(());
    };
    reply.map(6);
    reply.bulk("flags");
    reply.set(user.flags().count());
    for flag in user.flags() {
        reply.bulk(flag);
    }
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
    let users = cx.shard.context.users();
    let name = args.bytes()?;
    let user = users.id_of(name).and_then(|id| users.get(id));
    let user = user.ok_or_else(|| missing("User", name))?;
    // The command follows the words `ACL DRYRUN <user>`.
    let request = args.request().slice(3..usize::MAX);
    let command_name = args.bytes()?;
    let table = cx.shard.commands();
    table
        .by_name(command_name)
        .ok_or_else(|| missing("Command", command_name))?;
    let (command, _) = table.lookup(request)?;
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
    let bits = args.optional_count(Args::i64)?;
    let bits @ 1..=PASSWORD_BITS_MAX = bits.unwrap_or(DEFAULT_PASSWORD_BITS) else {
        return Err(CommandError::fixed(
            "ERR ACL GENPASS argument must be the number of bits for the output password, a positive number up to 4096",
        ));
    };
    let mut bytes = [0; PASSWORD_BITS_MAX as usize / 8];
    let failure =
        |error| CommandError::new(format!("ERR the system gives no random bytes: {error}"));
    getrandom::fill(&mut bytes).map_err(failure)?;
    let hex_digits = (bits as usize).div_ceil(4);
    cx.reply.bulk(&hex::encode(bytes)[..hex_digits]);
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
    let count = args.optional_count(Args::i64)?.unwrap_or(DEFAULT_LOG_COUNT);
    let shown = denials.newest(count.max(0) as usize);
    reply.array(shown.len());
    for denial in shown {
        reply.map(10);
        reply.bulk("count");
        reply.integer(denial.count as i64);
        let attempt = &denial.attempt;
        for (name, text) in [
            ("reason", attempt.reason),
            ("context", attempt.context.name()),
            ("object", &attempt.object),
            ("username", &attempt.user),
        ] {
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
