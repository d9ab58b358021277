//! The options of `SET` and `GETEX`. Each may be repeated, but not joined by a rival.

use super::conditional::Condition;
use crate::commands::deadline::{TimeForm, invalid_expire_time};
use crate::commands::{Args, CommandError, Result};
use crate::record::Expiry;
use crate::resp::parse_i64;

const TIME_FORMS: &[(&str, TimeForm)] = &[
    ("EX", TimeForm::Seconds),
    ("PX", TimeForm::Millis),
    ("EXAT", TimeForm::UnixSeconds),
    ("PXAT", TimeForm::UnixMillis),
];

#[derive(Default)]
pub struct SetOptions<'a> {
    /// True for `XX`, false for `NX`.
    pub must_exist: Option<bool>,
    pub returns_old: bool,
    pub condition: Option<Condition<'a>>,
    pub lifetime: Option<Lifetime<'a>>,
}

impl<'a> SetOptions<'a> {
    pub fn parse(mut args: Args<'a>) -> Result<Self> {
        let mut options = Self::default();
        while !args.is_empty() {
            if let Some(must_exist) = args.one_of(&[("NX", false), ("XX", true)]) {
                if options.must_exist.replace(must_exist) == Some(!must_exist) {
                    return Err(CommandError::SYNTAX);
                }
            } else if args.keyword("GET") {
                options.returns_old = true;
            } else if let Some(condition) = Condition::take(&mut args)? {
                if options.condition.replace(condition).is_some() {
                    return Err(CommandError::SYNTAX);
                }
            } else {
                options.lifetime = Some(Lifetime::take(&mut args, "KEEPTTL", options.lifetime)?);
            }
        }
        if options.condition.is_some() && (options.returns_old || options.must_exist.is_some()) {
            return Err(CommandError::SYNTAX);
        }
        Ok(options)
    }

    pub fn expiry(&self, now: u64) -> Result<Expiry> {
        Ok(match self.lifetime {
            None => Expiry::Never,
            Some(Lifetime::Untimed) => Expiry::Keep,
            Some(Lifetime::Timed(form, amount)) => {
                Expiry::At(parse_deadline(form, amount, now, "set")?)
            }
        })
    }
}

/// What an option says of the key's deadline.
#[derive(Clone, Copy)]
pub enum Lifetime<'a> {
    /// The one option without an amount: `KEEPTTL` for `SET`, `PERSIST` for `GETEX`.
    Untimed,
    /// The amount is still text, because other errors come before its own.
    Timed(TimeForm, &'a [u8]),
}

impl<'a> Lifetime<'a> {
    /// Takes one option, which must be of the same kind as an `earlier` one.
    pub fn take(args: &mut Args<'a>, untimed_keyword: &str, earlier: Option<Self>) -> Result<Self> {
        let lifetime = match args.one_of(TIME_FORMS) {
            Some(form) => Self::Timed(form, args.bytes()?),
            None if args.keyword(untimed_keyword) => Self::Untimed,
            None => return Err(CommandError::SYNTAX),
        };
        match earlier {
            Some(earlier) if earlier.form() != lifetime.form() => Err(CommandError::SYNTAX),
            _ => Ok(lifetime),
        }
    }

    fn form(self) -> Option<TimeForm> {
        match self {
            Self::Untimed => None,
            Self::Timed(form, _) => Some(form),
        }
    }
}

/// Unlike `EXPIRE`, the string commands take only positive amounts.
pub fn parse_deadline(form: TimeForm, amount: &[u8], now: u64, command: &str) -> Result<u64> {
    match parse_i64(amount).ok_or(CommandError::NOT_AN_INTEGER)? {
        ..=0 => Err(invalid_expire_time(command)),
        amount => Ok(form.deadline(amount, now, command)?.unsigned_abs()),
    }
}
