//! Each shard lists its connections in a registry, which the other shards can read.

use std::sync::{Arc, Mutex, MutexGuard};

use super::handle::ConnectionHandle;
use super::info::ClientInfo;
use crate::resp::{BufferAccount, BufferKind, Charge};
use crate::shard::spare_capacity::shrink_table;

/// The connections to one shard's port, by client id.
#[derive(Default)]
pub struct ClientRegistry(Mutex<foldhash::HashMap<u64, Registration>>);

struct Registration {
    info: ClientInfo,
    connection: Option<Arc<dyn ConnectionHandle>>,
    /// The connection's input, as it is charged to the budget for clients' buffers.
    charge: Charge,
    /// When `ClientRegistry::buffer_holders` last found that the client had made progress.
    progress_seen_ms: u64,
}

/// A client whose buffers are charged against `maxmemory-clients`.
pub struct BufferHolder {
    pub id: u64,
    pub bytes: usize,
    /// The part of `bytes` that the client would not free by reading its replies.
    pub input_bytes: usize,
    /// For how long the client is known to have made no progress.
    pub stalled_ms: u64,
}

impl Registration {
    fn current_info(&self) -> ClientInfo {
        let account = self.charge.account();
        ClientInfo {
            output_bytes: account.used_bytes().saturating_sub(account.input_bytes()),
            ..self.info.clone()
        }
    }
}

impl ClientRegistry {
    fn lock(&self) -> MutexGuard<'_, foldhash::HashMap<u64, Registration>> {
        self.0.lock().expect("no holder panics")
    }

    pub fn register(
        &self,
        info: ClientInfo,
        connection: Option<Arc<dyn ConnectionHandle>>,
        account: Arc<BufferAccount>,
    ) {
        let registration = Registration {
            info,
            connection,
            charge: Charge::new(account, BufferKind::Input),
            progress_seen_ms: 0,
        };
        self.lock().insert(registration.info.id, registration);
    }

    /// Edits a client's summary and charges its buffers anew. Returns whether the charge has grown.
    #[inline]
    pub fn update(&self, client_id: u64, edit: impl FnOnce(&mut ClientInfo)) -> bool {
        let mut registrations = self.lock();
        let Some(Registration { info, charge, .. }) = registrations.get_mut(&client_id) else {
            return false;
        };
        edit(info);
        let charged_before = charge.bytes();
        charge.set(info.buffer_bytes());
        charge.bytes() > charged_before
    }

    pub fn all(&self) -> Vec<ClientInfo> {
        self.lock()
            .values()
            .map(Registration::current_info)
            .collect()
    }

    pub fn get(&self, client_id: u64) -> Option<ClientInfo> {
        self.lock().get(&client_id).map(Registration::current_info)
    }

    pub fn remove(&self, client_id: u64) {
        self.lock().remove(&client_id);
    }

    /// Closes a client's connection, so that nothing more of its input is run. Returns whether the
    /// client was still connected.
    pub fn disconnect(&self, client_id: u64) -> bool {
        let Some(registration) = self.lock().remove(&client_id) else {
            return false;
        };
        if let Some(connection) = registration.connection {
            connection.disconnect();
        }
        true
    }

    /// Returns the clients that hold buffers. Their progress is timed here, and so only while
    /// memory is short, which spares ordinary requests a reading of the clock.
    pub fn buffer_holders(&self, now_ms: u64) -> Vec<BufferHolder> {
        let mut holders = Vec::new();
        for (id, registration) in self.lock().iter_mut() {
            let account = registration.charge.account();
            let bytes = account.used_bytes();
            if account.take_progress() {
                registration.progress_seen_ms = now_ms;
            }
            if bytes == 0 {
                // The client's time begins when it is next found to hold something.
                account.note_progress();
                continue;
            }
            holders.push(BufferHolder {
                id: *id,
                bytes,
                input_bytes: account.input_bytes(),
                stalled_ms: now_ms.saturating_sub(registration.progress_seen_ms),
            });
        }
        holders
    }

    pub fn shrink(&self) {
        shrink_table(&mut self.lock());
    }
}
