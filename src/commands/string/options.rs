//! `SET` and `GETEX` share their options for deadlines. An option may be repeated, but not combined
//! with an option that contradicts it.

use super::conditional::SetCondition;
use crate::commands::deadline::{TimeForm, invalid_expire_time};
use crate::commands::{Args, CommandError, Result};
use crate::record::Expiry;
use crate::resp::{Request, parse_i64};

const TIME_FORMS: &[(&str, TimeForm)] = &[
    ("EX", TimeForm::Seconds),
    ("PX", TimeForm::Millis),
    ("EXAT", TimeForm::UnixSeconds),
    ("PXAT", TimeForm::UnixMillis),
];

/// The options of one `SET` command.
#[derive(Default)]
pub struct SetOptions<'a> {
    /// True for `XX`, false for `NX`.
    pub must_exist: Option<bool>,
    pub returns_old: bool,
    pub condition: Option<SetCondition<'a>>,
    pub expiry_option: Option<ExpiryOption<'a>>,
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
            } else if let Some(condition) = SetCondition::take(&mut args)? {
                if options.condition.replace(condition).is_some() {
                    return Err(CommandError::SYNTAX);
                }
            } else {
                options.expiry_option = Some(ExpiryOption::take(
                    &mut args,
                    "KEEPTTL",
                    options.expiry_option,
                )?);
            }
        }
        if options.condition.is_some() && (options.returns_old || options.must_exist.is_some()) {
            return Err(CommandError::SYNTAX);
        }
        Ok(options)
    }

    pub fn expiry(&self, now: u64) -> Result<Expiry> {
        Ok(match self.expiry_option {
            None => Expiry::Never,
            Some(ExpiryOption::Untimed) => Expiry::Keep,
            Some(ExpiryOption::Timed(form, amount)) => {
                Expiry::At(parse_deadline(form, amount, now, "set")?)
            }
        })
    }
}

/// Whether a `SET` has an option that returns or tests the old value. The request has not been
/// parsed yet, so every word that is not known to be harmless counts as such an option.
pub fn reads_old_value(request: Request) -> bool {
    const BLIND_OPTIONS: [&str; 7] = ["NX", "XX", "EX", "PX", "EXAT", "PXAT", "KEEPTTL"];
    let is_harmless = |word: &[u8]| {
        let is_word = |option: &&str| word.eq_ignore_ascii_case(option.as_bytes());
        BLIND_OPTIONS.iter().any(is_word) || parse_i64(word).is_some()
    };
    !request.words().skip(3).all(is_harmless)
}

/// An option that sets, keeps or clears the key's deadline.
#[derive(Clone, Copy)]
pub enum ExpiryOption<'a> {
    /// The one option without an amount: `KEEPTTL` for `SET`, `PERSIST` for `GETEX`.
    Untimed,
    /// `EX`, `PX`, `EXAT` or `PXAT`. The amount is parsed later, because other errors take
    /// precedence over a bad amount.
    Timed(TimeForm, &'a [u8]),
}

impl<'a> ExpiryOption<'a> {
    /// Takes one option, which must be of the same kind as an `earlier` one.
    pub fn take(args: &mut Args<'a>, untimed_keyword: &str, earlier: Option<Self>) -> Result<Self> {
        let expiry_option = match args.one_of(TIME_FORMS) {
            Some(form) => Self::Timed(form, args.bytes()?),
            None if args.keyword(untimed_keyword) => Self::Untimed,
            None => return Err(CommandError::SYNTAX),
        };
        match earlier {
            Some(earlier) if earlier.form() != expiry_option.form() => Err(CommandError::SYNTAX),
            _ => Ok(expiry_option),
        }
    }

    fn form(self) -> Option<TimeForm> {
        match self {
            Self::Untimed => None,
            Self::Timed(form, _) => Some(form),
        }
    }
}

/// Parses an amount of time into a deadline. Unlike `EXPIRE`, the string commands take only
/// positive amounts.
pub fn parse_deadline(form: TimeForm, amount: &[u8], now: u64, command: &str) -> Result<u64> {
    match parse_i64(amount).ok_or(CommandError::NOT_AN_INTEGER)? {
        ..=0 => Err(invalid_expire_time(command)),
        amount => Ok(form.deadline(amount, now, command)?.unsigned_abs()),
    }
}
