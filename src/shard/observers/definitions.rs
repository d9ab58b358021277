//! Shard 0 publishes each change to a definition once its record is released.
//!
//! Until then a crash could take the change back, so no other shard may run the new function, and
//! no client may log in as the new user.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::acl::StoredUsers;
use crate::record::{Change, DefinitionKind, Op};
use crate::shard::context::ShardContext;
use crate::shard::reply_state::ReplyState;
use crate::store::{DefinitionBody, Definitions};

/// The changes to definitions that have been committed but not published, oldest first.
#[derive(Default)]
pub struct DefinitionPublisher {
    unpublished: VecDeque<DefinitionChange>,
    /// This is the shard's copy of `SharedDefinitions::lacks_replicated`.
    is_outdated: bool,
}

struct DefinitionChange {
    kind: DefinitionKind,
    name: Box<[u8]>,
    /// This is `None` for a deletion.
    body: Option<DefinitionBody>,
    depends_on: u64,
}

impl DefinitionPublisher {
    #[inline]
    pub fn has_unpublished(&self) -> bool {
        !self.unpublished.is_empty()
    }

    /// Returns whether the published definitions may lack a change that an earlier primary has
    /// acknowledged.
    #[inline]
    pub fn is_outdated(&self) -> bool {
        self.is_outdated
    }

    /// Shard 0 tells the others whether the published definitions are outdated, and they take note.
    #[inline]
    pub(in crate::shard) fn share_outdated(
        &mut self,
        context: &mut ShardContext,
        is_replica: bool,
    ) {
        let shared = &context.server().definitions.lacks_replicated;
        let is_outdated = match context.index() {
            0 => self.has_unpublished() && (is_replica || self.is_outdated),
            _ => shared.load(Acquire),
        };
        if std::mem::replace(&mut self.is_outdated, is_outdated) != is_outdated {
            if context.index() == 0 {
                shared.store(is_outdated, Release);
            }
            context.retry_stalled_requests();
        }
    }

    /// Takes the ops of a record that must not be published before record `depends_on` is released.
    #[cold]
    pub(super) fn on_write<'a>(
        &mut self,
        ops: impl Iterator<Item = Op<'a>>,
        definitions: &Definitions,
        depends_on: u64,
    ) {
        for op in ops {
            if let Change::Definition(edit) = op.change {
                self.unpublished.push_back(DefinitionChange {
                    kind: edit.kind(),
                    name: op.key.into(),
                    body: definitions.get(edit.kind(), op.key).cloned(),
                    depends_on,
                });
            }
        }
    }

    /// Publishes the changes whose records are released, and drops those whose records are lost.
    #[cold]
    pub(in crate::shard) fn publish(
        &mut self,
        context: &mut ShardContext,
        state_of: impl Fn(u64) -> ReplyState,
    ) {
        let is_decided =
            |next: &mut DefinitionChange| state_of(next.depends_on) != ReplyState::Held;
        let mut changes = Vec::new();
        while let Some(change) = self.unpublished.pop_front_if(is_decided) {
            changes.push(change);
        }
        if changes.is_empty() {
            return;
        }
        context.retry_stalled_requests();
        changes.retain(|change| state_of(change.depends_on) == ReplyState::Released);
        context.server().definitions.edit(|definitions| {
            for change in &changes {
                definitions.set(change.kind, &change.name, change.body.clone());
            }
        });
        changes.retain(|change| change.kind == DefinitionKind::User);
        if !changes.is_empty() {
            let users = changes.iter();
            let users = users.map(|change| (&*change.name, change.body.as_deref()));
            update_users(context, |stored| stored.apply(users));
        }
    }

    /// Publishes all definitions of a `Db` that has just been recovered, in place of the old ones.
    pub(in crate::shard) fn replace_all(&mut self, context: &ShardContext, all: &Definitions) {
        self.unpublished.clear();
        let shared = &context.server().definitions;
        shared.edit(|definitions| definitions.replace(all));
        update_users(context, |stored| stored.replace_all(all));
    }
}

/// A server with an ACL file takes its users from that file alone.
fn update_users(context: &ShardContext, update: impl FnOnce(StoredUsers)) {
    let config = context.config();
    if config.aclfile.is_none() {
        let users = &context.server().users;
        users.edit_unchecked(|users| update(StoredUsers::new(users, config)));
    }
}
