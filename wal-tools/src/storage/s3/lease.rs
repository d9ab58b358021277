//! One writer at a time holds a prefix, through a lock object that changes only by compare-and-swap.
//!
//! Clocks and process ids decide only when the lock may be taken over. A writer that wrongly loses
//! it, and goes on, does no harm for these reasons:
//!
//! - It stores only file ids that it has reserved in the lock. Its successor uses higher ids, and
//!   publishes a catalog before it removes anything, so a late catalog never hides the successor's.
//! - It renews the lock after each catalog. So it relies only on catalogs that its successor reads.
//! - It renews the lock between a listing and a removal. So the files that it takes for strays are
//!   not its successor's.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use bytes::Bytes;
use object_store::{ObjectMeta, PutMode, UpdateVersion};
use serde::{Deserialize, Serialize};

use super::client::Client;
use super::failure::Failure;
use super::process::Process;

const LOCK: &str = ".lock";
/// The time of this object shows the store's clock.
const CLOCK: &str = ".clock";
const LEASE_SECONDS: u32 = 90;
/// This is longer than the pause between an idle backup's catalogs, each of which renews the lock.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(40);
/// Each renewal reserves this many ids ahead, so that few files need a renewal of their own.
const IDS_RESERVED_AHEAD: u64 = 1000;
/// Only an earlier write of the same holder that arrives late makes a swap start again.
const SWAP_ROUNDS_MAX: usize = 4;

/// These are the contents of the lock object, which is JSON.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct LockRecord {
    /// The holder, or `None` once the lock is released.
    holder: Option<Process>,
    /// A random number that tells one holding of the lock from all others.
    token: u64,
    /// This counts the writes, so that no two of them have the same ETag.
    revision: u64,
    lease_seconds: u32,
    /// No holder so far stores a file with a higher id.
    reserved_id: u64,
}

/// A lease is this process's hold on the lock.
pub struct Lease {
    client: Client,
    record: LockRecord,
    /// The condition under which the lock object is as this holder last saw it.
    unchanged: PutMode,
    renewed_at: Instant,
    /// The highest id that earlier holders reserved.
    pub inherited_id: u64,
    highest_id: u64,
    /// Whether a catalog was stored or a listing was taken since the last renewal.
    pub needs_proof: bool,
    /// Why the lock is not held any more.
    ended: Option<Failure>,
}

impl Lease {
    /// Takes the lock. The caller must not hold another lease on the same prefix.
    pub fn acquire(client: &Client) -> Result<Self, Failure> {
        let (unchanged, inherited_id) = match read_lock(client)? {
            None => (PutMode::Create, 0),
            Some((meta, record)) => {
                check_is_free(client, &meta, &record)?;
                (if_matches(meta.e_tag), record.reserved_id)
            }
        };
        let mut lease = Self {
            client: client.clone(),
            record: LockRecord {
                holder: Some(Process::current()),
                token: getrandom::u64().map_err(|error| Failure::new(ErrorKind::Other, error))?,
                revision: 0,
                lease_seconds: LEASE_SECONDS,
                reserved_id: inherited_id,
            },
            unchanged,
            renewed_at: Instant::now(),
            inherited_id,
            highest_id: inherited_id,
            needs_proof: false,
            ended: None,
        };
        let checked = lease
            .swap(inherited_id)
            .and_then(|()| lease.check_conditions_are_honoured());
        match checked {
            Err(failure) if failure.kind == ErrorKind::Unsupported => {
                Err(Failure::no_conditional_writes())
            }
            checked => checked.map(|()| lease),
        }
    }

    /// Makes two writes that must fail. They change nothing if they succeed.
    fn check_conditions_are_honoured(&self) -> Result<(), Failure> {
        let other_etag = format!("\"{:032x}\"", self.record.token);
        for mode in [PutMode::Create, if_matches(Some(other_etag))] {
            match self.client.put(LOCK, self.record.encode(), mode) {
                Ok(_) => return Err(Failure::no_conditional_writes()),
                Err(failure) if failure.kind == ErrorKind::AlreadyExists => {}
                Err(failure) => return Err(failure),
            }
        }
        Ok(())
    }

    /// Fails if the lock is known to be lost.
    pub fn check(&self) -> Result<(), Failure> {
        self.ended.clone().map_or(Ok(()), Err)
    }

    /// Proves that nobody else has held the lock since this holder took it.
    pub fn renew(&mut self) -> Result<(), Failure> {
        self.swap(self.highest_id.saturating_add(IDS_RESERVED_AHEAD))
    }

    pub fn renew_if_due(&mut self) -> Result<(), Failure> {
        if self.ended.is_none() && self.renewed_at.elapsed() >= RENEWAL_INTERVAL {
            self.renew()?;
        }
        Ok(())
    }

    /// Obtains the right to store a file with this id.
    pub fn reserve(&mut self, id: u64) -> Result<(), Failure> {
        self.check()?;
        if id <= self.inherited_id {
            let message = "an earlier writer has reserved the file's number";
            return Err(Failure::new(ErrorKind::Other, message));
        }
        self.highest_id = self.highest_id.max(id);
        if id > self.record.reserved_id {
            self.renew()?;
        }
        Ok(())
    }

    /// Frees the lock, unless it is lost. The lock object stays, since it holds the reserved id.
    pub fn release(&mut self) -> Result<(), Failure> {
        if self.ended.is_some() {
            return Ok(());
        }
        self.client = self.client.with_few_attempts();
        self.record.holder = None;
        let released = self.swap(self.highest_id);
        self.ended = Some(Failure::new(ErrorKind::Other, "the lock was released"));
        match released {
            // If the reply to the release is lost, the next writer can take the lock before the retry.
            Err(failure) if failure.kind == ErrorKind::ResourceBusy => Ok(()),
            released => released,
        }
    }

    /// Writes the record, if nobody else has written the lock object.
    fn swap(&mut self, reserved_id: u64) -> Result<(), Failure> {
        self.check()?;
        self.record.revision += 1;
        let next = LockRecord {
            reserved_id,
            ..self.record.clone()
        };
        for _ in 0..SWAP_ROUNDS_MAX {
            match self.client.put(LOCK, next.encode(), self.unchanged.clone()) {
                Ok(etag) => self.unchanged = if_matches(etag),
                Err(failure)
                    if [ErrorKind::AlreadyExists, ErrorKind::NotFound].contains(&failure.kind) =>
                {
                    if self.read_own_record()? != next {
                        continue;
                    }
                }
                Err(failure) => return Err(failure),
            }
            self.record = next;
            self.renewed_at = Instant::now();
            self.needs_proof = false;
            return Ok(());
        }
        Err(Failure::no_conditional_writes())
    }

    /// Finds out why a swap failed. The cause can be a write of this holder whose reply was lost.
    fn read_own_record(&mut self) -> Result<LockRecord, Failure> {
        let cause = match read_lock(&self.client)? {
            Some((meta, record)) if record.token == self.record.token => {
                self.unchanged = if_matches(meta.e_tag);
                return Ok(record);
            }
            Some((_, record)) => match record.holder {
                Some(Process { pid, host, .. }) => {
                    format!("process {pid} on {host} has taken the backup's lock")
                }
                None => "another process has taken the backup's lock".into(),
            },
            None => "the backup's lock has been deleted".into(),
        };
        let failure = Failure::new(ErrorKind::ResourceBusy, cause);
        Err(self.ended.insert(failure).clone())
    }
}

impl LockRecord {
    fn encode(&self) -> Bytes {
        serde_json::to_vec(self).expect("it is plain data").into()
    }
}

fn if_matches(e_tag: Option<String>) -> PutMode {
    let version = None;
    PutMode::Update(UpdateVersion { e_tag, version })
}

fn read_lock(client: &Client) -> Result<Option<(ObjectMeta, LockRecord)>, Failure> {
    let (meta, bytes) = match client.get(LOCK) {
        Err(failure) if failure.kind == ErrorKind::NotFound => return Ok(None),
        found => found?,
    };
    let record = serde_json::from_slice(&bytes).map_err(|_| {
        let message = format!("its object {LOCK} is damaged. Stop all writers, and delete that");
        Failure::new(ErrorKind::Other, message)
    })?;
    Ok(Some((meta, record)))
}

/// Fails unless the lock is released, has expired, or has a holder that cannot be using it.
fn check_is_free(client: &Client, meta: &ObjectMeta, record: &LockRecord) -> Result<(), Failure> {
    let may_be_writing = |holder: &&Process| **holder != Process::current() && !holder.is_dead();
    let Some(Process { pid, host, .. }) = record.holder.as_ref().filter(may_be_writing) else {
        return Ok(());
    };
    // Both times come from the store, so this machine's clock does not matter.
    client.put(CLOCK, Bytes::new(), PutMode::Overwrite)?;
    let age = client.head(CLOCK)?.last_modified - meta.last_modified;
    let seconds_left = i64::from(record.lease_seconds) - age.num_seconds();
    if seconds_left <= 0 {
        return Ok(());
    }
    let message = format!(
        "it is in use by process {pid} on {host}. Stop that first. \
         If it has died, its lock expires in {seconds_left} s"
    );
    Err(Failure::new(ErrorKind::ResourceBusy, message))
}
