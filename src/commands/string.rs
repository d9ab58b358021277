//! Strings and counters.

use super::{Args, Command, CommandError, Keys, Result, Txn};
use crate::record::{Expiry, StringEdit};
use crate::resp::parse_i64;

pub static COMMANDS: &[Command] = &[
    Command::read("get", 2, Keys::FIRST, get)
        .fast()
        .about("Returns a string."),
    Command::grow("set", -3, Keys::FIRST, set).about("Makes a key a string, whatever it was."),
    Command::grow("incrby", 3, Keys::FIRST, incrby)
        .fast()
        .about("Adds to an integer."),
];

fn get(tx: &mut Txn, mut args: Args) -> Result {
    let value = tx.string(args.bytes()?)?;
    tx.reply.bulk_or_null(value);
    Ok(())
}

fn set(tx: &mut Txn, mut args: Args) -> Result {
    let (key, value) = (args.bytes()?, args.bytes()?);
    args.finish()?;
    tx.emit(
        key,
        StringEdit::Set {
            value,
            expiry: Expiry::Never,
        },
    );
    tx.reply.ok();
    Ok(())
}

fn incrby(tx: &mut Txn, mut args: Args) -> Result {
    let (key, step) = (args.bytes()?, args.i64()?);
    let old = tx
        .string(key)?
        .map_or(Some(0), parse_i64)
        .ok_or(CommandError::NOT_AN_INTEGER)?;
    let new = old.checked_add(step).ok_or(CommandError::OVERFLOW)?;
    // Logging the sum keeps replay independent of the previous value.
    let mut digits = itoa::Buffer::new();
    tx.emit(
        key,
        StringEdit::Set {
            value: digits.format(new).as_bytes(),
            expiry: Expiry::Keep,
        },
    );
    tx.reply.integer(new);
    Ok(())
}
