//! An `Event` is one op of the log, in the form in which `dump` and `repair` show it.

use ruvio::changes::{EffectCommand, MOVED, effects};
use ruvio::record::{
    Cause, Change, ChangeType, ConsumerEdit, CoordinationEdit, CoordinationValue, DefinitionEdit,
    DefinitionKind, GroupEdit, Op, SemaphoreEdit, ServerFlushEdit, ShardEdit, SlotEdit, StreamEdit,
    TokenEdit,
};

use crate::history::RecoveryPoint;
use crate::omission::Omission;

/// An event describes one op and the record that holds it.
pub struct Event<'a> {
    pub point: RecoveryPoint,
    pub db: u8,
    pub change_type: &'static str,
    pub key: Option<&'a [u8]>,
    /// The cause is `command`, `expiry`, `eviction`, `release`, `import` or `snapshot`.
    pub cause: &'static str,
    /// The commands that make the same change in Redis.
    pub commands: Vec<EffectCommand<'a>>,
    /// What the op does, in words, where no command can do the same.
    pub note: Option<String>,
}

impl<'a> Event<'a> {
    pub(crate) fn new(point: RecoveryPoint, op: &Op<'a>) -> Self {
        let (change_type, key) = op.subject().unwrap_or((ChangeType::Other, None));
        let is_moved = matches!(
            op.change,
            Change::Shard(ShardEdit::Slots(SlotEdit::Drop(_) | SlotEdit::Release(_)))
        );
        Self {
            point,
            db: op.db,
            change_type: if is_moved { MOVED } else { change_type.name() },
            key,
            cause: match op.cause {
                Cause::Command => "command",
                Cause::Expiry => "expiry",
                Cause::Eviction => "eviction",
                Cause::Release => "release",
                Cause::Import => "import",
            },
            commands: commands(op, point.cursor.shard),
            note: note(op),
        }
    }
}

fn note(op: &Op) -> Option<String> {
    let listed = |tokens: &mut dyn Iterator<Item = u64>| {
        String::from_iter(tokens.map(|token| format!(" {token}")))
    };
    Some(match &op.change {
        Change::Coordination(CoordinationEdit::Set { value: guard, .. }) => match guard {
            CoordinationValue::Lease { token } => format!("lease with token {token}"),
            CoordinationValue::Once => "once".into(),
            CoordinationValue::Limiter(_) => "limiter".into(),
        },
        Change::Semaphore(SemaphoreEdit::Hold(holders)) => {
            format!(
                "semaphore held by{}",
                listed(&mut holders.iter().map(|holder| holder.token))
            )
        }
        Change::Semaphore(SemaphoreEdit::Remove(tokens)) => {
            format!("semaphore left by{}", listed(&mut tokens.iter().copied()))
        }
        // A definition's body is never shown, since a user's has the hashes of its passwords.
        Change::Definition(edit) => {
            let kind = match edit.kind() {
                DefinitionKind::Library => "function library",
                DefinitionKind::User => "user",
                DefinitionKind::ClusterMap => "cluster map",
            };
            let name = op.key.escape_ascii();
            match edit {
                DefinitionEdit::Set { .. } => format!("{kind} {name} defined"),
                DefinitionEdit::Delete(_) => format!("{kind} {name} deleted"),
            }
        }
        Change::ServerFlush(ServerFlushEdit::SetId(id)) => format!("flush {id} of all shards"),
        Change::Tokens(TokenEdit::RaiseFloor(floor)) => format!("floor of tokens {floor}"),
        Change::Shard(ShardEdit::Slots(edit)) => {
            let what = match edit {
                SlotEdit::BeginImport(_) => "begin to arrive".into(),
                SlotEdit::AbortImport(_) => "lose any copy that is unfinished".into(),
                SlotEdit::Acquire(migration)
                | SlotEdit::Drop(migration)
                | SlotEdit::PastMigration(migration) => {
                    format!(
                        "pass from shard {} after its record {} to shard {} with its record {}",
                        migration.source,
                        migration.source_sequence,
                        migration.target,
                        migration.target_sequence
                    )
                }
                SlotEdit::Freeze(migration) => format!("freeze for move {}", migration.id),
                SlotEdit::Thaw(migration) => format!("thaw after move {}", migration.id),
                SlotEdit::Release(migration) => {
                    format!(
                        "leave for {} in move {}",
                        op.key.escape_ascii(),
                        migration.id
                    )
                }
                SlotEdit::CompleteImport(migration) => {
                    format!("have all arrived in move {}", migration.id)
                }
                SlotEdit::Admit(migration) => format!("are taken over in move {}", migration.id),
                SlotEdit::PastRelease(_) => "have left".into(),
            };
            format!("slots {} {what}", edit.slots())
        }
        Change::Bloom(_) => "Bloom filter".into(),
        Change::Stream(
            StreamEdit::Delay(_)
            | StreamEdit::Group {
                edit: GroupEdit::Defer(_) | GroupEdit::MarkDue { .. } | GroupEdit::RemoveDue(_),
                ..
            },
        ) => "delayed entries".into(),
        _ => return None,
    })
}

/// Returns the commands that have the effect of `op`. A change to a consumer has no effect on
/// Redis, and is shown as Ruvio's own command.
pub fn commands<'a>(op: &Op<'a>, shard: usize) -> Vec<EffectCommand<'a>> {
    let word = |text: &'static str| text.as_bytes().into();
    vec![match op.change {
        Change::Consumer(ConsumerEdit::Set(position)) => {
            let cursor = format!("{}:{shard}:{}", position.generation, position.sequence);
            vec![
                word("CHANGES"),
                word("ACK"),
                op.key.into(),
                cursor.into_bytes().into(),
            ]
        }
        Change::Consumer(ConsumerEdit::Delete) => {
            vec![
                word("CHANGES"),
                word("CONSUMER"),
                word("DELETE"),
                op.key.into(),
            ]
        }
        _ => return effects(op),
    }]
}

/// A sink receives the events of a dump.
pub trait EventSink {
    fn event(&mut self, event: &Event) -> std::io::Result<()>;
    /// Takes a part of what was asked for that the dump cannot give. The dump goes on.
    fn omission(&mut self, omission: &Omission) -> std::io::Result<()>;
    /// Pauses when a dump with `--follow` has reached the end of the log. Returns whether to go on.
    fn wait(&mut self) -> std::io::Result<bool>;
}
