//! These commands change JSON booleans, numbers and strings.

use serde_json::Number;

use super::key_path::{KeyPath, wrong_type};
use super::writer::{JsonText, WriteSite, parse};
use crate::commands::{Args, CommandError, Result, Txn};
use crate::resp::Reply;
use crate::store::json::{JsonValue, to_text};

pub fn toggle(tx: &mut Txn, args: Args) -> Result {
    let mut key_path = KeyPath::only(args)?;
    let outcomes = key_path.edit_each(tx, " or not a bool", |writer, path, old| {
        let JsonValue::Bool(was) = old else {
            return Ok(None);
        };
        writer.set(
            path,
            WriteSite::Existing(old),
            &JsonText::of(&JsonValue::Bool(!was)),
        )?;
        Ok(Some(!was))
    })?;
    key_path.reply_each(tx.reply, outcomes, |reply, is_true| {
        if key_path.path.is_legacy {
            reply.bulk(is_true.to_string())
        } else {
            reply.flag(is_true)
        }
    });
    Ok(())
}

pub fn numincrby(tx: &mut Txn, args: Args) -> Result {
    calculate(tx, args, i128::checked_add, |a, b| a + b)
}

pub fn nummultby(tx: &mut Txn, args: Args) -> Result {
    calculate(tx, args, i128::checked_mul, |a, b| a * b)
}

/// Applies an operator to each matched number. Two integers give a signed 64-bit integer, and any
/// other two numbers a double.
fn calculate(
    tx: &mut Txn,
    mut args: Args,
    on_integers: fn(i128, i128) -> Option<i128>,
    on_doubles: fn(f64, f64) -> f64,
) -> Result {
    let mut key_path = KeyPath::take(&mut args)?;
    let JsonValue::Number(operand) = parse(args.bytes()?)? else {
        return Err(CommandError::fixed("ERR bad input number"));
    };
    let result_for = |number: &Number| match number.as_i128().zip(operand.as_i128()) {
        Some((a, b)) => on_integers(a, b)
            .and_then(|result| i64::try_from(result).ok())
            .map(Number::from)
            .ok_or(CommandError::fixed("ERR numeric overflow")),
        None => number
            .as_f64()
            .zip(operand.as_f64())
            .and_then(|(a, b)| Number::from_f64(on_doubles(a, b)))
            .ok_or(CommandError::fixed("ERR result is not a number")),
    };
    let error_suffix = " or does not contains a number";
    let outcomes = key_path.edit_each(tx, error_suffix, |writer, path, old| {
        let JsonValue::Number(number) = old else {
            return Ok(None);
        };
        let new = result_for(number)?;
        writer.set(
            path,
            WriteSite::Existing(old),
            &JsonText::of(&JsonValue::Number(new.clone())),
        )?;
        Ok(Some(new))
    })?;
    if tx.reply.is_resp3() {
        tx.reply.array(outcomes.len());
        for outcome in outcomes.iter().map(Option::as_ref) {
            match (
                outcome.and_then(Number::as_i64),
                outcome.and_then(Number::as_f64),
            ) {
                (Some(integer), _) => tx.reply.integer(integer),
                (None, Some(double)) => tx.reply.double(double),
                (None, None) => tx.reply.null(),
            }
        }
    } else if key_path.path.is_legacy {
        tx.reply.bulk(to_text(&outcomes[0]));
    } else {
        tx.reply.bulk(to_text(&outcomes));
    }
    Ok(())
}

pub fn strappend(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let path = if args.len() > 1 { args.next() } else { None };
    let mut key_path = KeyPath::new(key, path)?;
    let suffix = parse(args.bytes()?)?;
    args.finish()?;
    let added = suffix
        .as_str()
        .ok_or_else(|| wrong_type("string", &suffix))?
        .len();
    let suffix = JsonText::of(&suffix);
    let outcomes = key_path.edit_each(tx, " or not a string", |writer, path, old| {
        let JsonValue::String(string) = old else {
            return Ok(None);
        };
        writer.append(path, &suffix)?;
        Ok(Some(string.len() + added))
    })?;
    key_path.reply_each(tx.reply, outcomes, Reply::count);
    Ok(())
}
