//! What a command gets that acts on its connection or on the server.

use super::{Client, Draft, Host};
use crate::record::{ConsumerEdit, Op};
use crate::resp::Reply;
use crate::store::Keyspace;

pub struct Control<'c> {
    pub client: &'c mut Client,
    pub reply: &'c mut Reply,
    pub host: &'c mut dyn Host,
    pub keyspace: &'c Keyspace,
    /// False inside a transaction.
    pub may_wait: bool,
    pub draft: &'c mut Draft,
}

impl Control<'_> {
    /// Emits an op, as a data command would. The command must have the flag `WRITE`.
    pub fn edit_consumer(&mut self, name: &[u8], edit: ConsumerEdit) {
        self.draft.has_bookkeeping = true;
        self.draft.ops.push(&Op::of_shard(name, edit));
    }
}
