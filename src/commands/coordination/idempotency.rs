//! `IDEM` tracks requests that must take effect only once. Its record is stored as a string, so
//! that whatever copies strings also copies these records.

use crate::commands::string::store;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::{Expiry, KeyEdit};
use crate::store::Value;
use crate::store::coordination::IDEM_MAGIC;

const LABEL_BYTES_MAX: usize = 128;
const RESULT_BYTES_MAX: usize = 4 << 20;
const TTL_MS_MAX: u64 = 7 * 24 * 3600 * 1000;

// The values of a record's state byte.
const PENDING: u8 = 0;
const COMPLETED: u8 = 1;

/// The state of one idempotent request. The stored string holds `IDEM_MAGIC`, a state byte, the
/// lengths of the fingerprint and the owner, and then the three fields.
#[derive(Clone, Copy, PartialEq)]
struct IdemRecord<'a> {
    fingerprint: &'a [u8],
    owner: &'a [u8],
    /// `None` while the request is pending.
    result: Option<&'a [u8]>,
}

#[derive(Clone, Copy)]
enum Action {
    Begin,
    Complete,
    Abort,
}

impl<'a> IdemRecord<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (&[state, fingerprint_len, owner_len], rest) =
            bytes.strip_prefix(IDEM_MAGIC)?.split_first_chunk()?;
        let (fingerprint, rest) = rest.split_at_checked(fingerprint_len.into())?;
        let (owner, rest) = rest.split_at_checked(owner_len.into())?;
        let result = match (state, rest) {
            (PENDING, []) => None,
            (COMPLETED, result) => Some(result),
            _ => return None,
        };
        (is_label(fingerprint) && is_label(owner)).then_some(Self {
            fingerprint,
            owner,
            result,
        })
    }

    fn find(tx: &mut Txn<'a>, key: &[u8]) -> Result<Option<Self>> {
        let Some(entry) = tx.entry(key) else {
            return Ok(None);
        };
        let Value::String(bytes) = entry.value() else {
            return Err(CommandError::WRONG_TYPE);
        };
        match (Self::parse(bytes), entry.deadline()) {
            (None, _) => Err(CommandError::fixed("ERR the string is not an IDEM record")),
            (_, None) => Err(CommandError::fixed(
                "ERR the IDEM record has lost its deadline",
            )),
            (record, _) => Ok(record),
        }
    }

    fn store(self, tx: &mut Txn, key: &[u8], expiry: Expiry) -> Result {
        let state = if self.result.is_some() {
            COMPLETED
        } else {
            PENDING
        };
        let header = [state, self.fingerprint.len() as u8, self.owner.len() as u8];
        let parts = [
            IDEM_MAGIC,
            &header,
            self.fingerprint,
            self.owner,
            self.result.unwrap_or_default(),
        ];
        store(tx, key, &parts.concat(), expiry)
    }
}

fn is_label(word: &[u8]) -> bool {
    (1..=LABEL_BYTES_MAX).contains(&word.len())
}

pub fn idem(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let actions = [
        ("BEGIN", Action::Begin),
        ("COMPLETE", Action::Complete),
        ("ABORT", Action::Abort),
    ];
    let action = args.one_of(&actions).ok_or(CommandError::SYNTAX)?;
    let fingerprint = args.bytes()?;
    let owner = args.bytes()?;
    if !is_label(fingerprint) || !is_label(owner) {
        return Err(CommandError::fixed(
            "ERR the fingerprint and the owner must have 1 to 128 bytes",
        ));
    }
    let pending = IdemRecord {
        fingerprint,
        owner,
        result: None,
    };
    match (action, args.len()) {
        (Action::Begin, 1) => begin(
            tx,
            key,
            pending,
            args.within("the time in milliseconds", 1..=TTL_MS_MAX)?,
        ),
        (Action::Complete, 1) => complete(tx, key, pending, args.bytes()?),
        (Action::Abort, 0) => {
            let is_own = IdemRecord::find(tx, key)? == Some(pending);
            if is_own {
                tx.emit(key, KeyEdit::Delete);
            }
            tx.reply.flag(is_own);
            Ok(())
        }
        _ => Err(CommandError::wrong_arity("idem")),
    }
}

fn begin(tx: &mut Txn, key: &[u8], pending: IdemRecord, ttl_ms: u64) -> Result {
    match IdemRecord::find(tx, key)? {
        None => {
            pending.store(tx, key, Expiry::At(tx.now + ttl_ms))?;
            tx.reply.bulks(["acquired"]);
        }
        Some(found) if found.fingerprint != pending.fingerprint => tx.reply.bulks(["conflict"]),
        Some(IdemRecord { result: None, .. }) => tx.reply.bulks(["pending"]),
        Some(IdemRecord {
            result: Some(result),
            ..
        }) => tx.reply.bulks([b"completed", result]),
    }
    Ok(())
}

fn complete(tx: &mut Txn, key: &[u8], pending: IdemRecord, result: &[u8]) -> Result {
    if result.len() > RESULT_BYTES_MAX {
        return Err(CommandError::fixed("ERR the result is larger than 4 MiB"));
    }
    let completed = IdemRecord {
        result: Some(result),
        ..pending
    };
    let found = IdemRecord::find(tx, key)?;
    if found == Some(pending) {
        completed.store(tx, key, Expiry::Keep)?;
    }
    tx.reply
        .flag(found == Some(pending) || found == Some(completed));
    Ok(())
}
