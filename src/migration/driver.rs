//! The driver runs a shard's migrator on that shard's event loop, and carries out its effects: it
//! posts messages to other shards, opens and closes links, and runs jobs on other threads.

use std::any::Any;
use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use tokio::sync::mpsc;
use tokio::task::{spawn_blocking, spawn_local};

use super::effects::DialRequest;
use super::job::MigrationJob;
use super::link::{LinkQueue, LinkSender, MigrationLink};
use super::message::{AbortCause, LinkId, MigrationMessage, ToSource};
use super::migrator::Migrator;
use crate::net::tls::{SocketReader, SocketWriter};
use crate::runtime::{MigrationHook, ShardHandle, ShardMessage, send_now};
use crate::shard::Shard;

/// The migration driver owns one shard's migrator and that migrator's links to other servers.
#[derive(Default)]
pub struct MigrationDriver {
    migrator: RefCell<Migrator>,
    links: RefCell<BTreeMap<LinkId, LinkSender>>,
}

impl MigrationDriver {
    fn of(handle: &ShardHandle) -> &Self {
        let hook: &dyn Any = &*handle.migration;
        hook.downcast_ref()
            .expect("the server installs no other hook")
    }
}

fn migrator(handle: &ShardHandle) -> RefMut<'_, Migrator> {
    MigrationDriver::of(handle).migrator.borrow_mut()
}

impl MigrationHook for MigrationDriver {
    fn step(&self, handle: &ShardHandle, shard: &mut Shard) {
        let effects = self.migrator.borrow_mut().step(shard);
        for (to, message) in effects.to_shards {
            let receive = move |handle: &Rc<ShardHandle>| {
                handle.with(|shard| migrator(handle).receive(shard, message));
            };
            handle.outbox.push(to, ShardMessage::task(receive));
        }
        let mut links = self.links.borrow_mut();
        if let Some(request) = effects.dial {
            let (sender, queue) = mpsc::unbounded_channel();
            links.insert(request.link, sender);
            let dial = |handle: &Rc<ShardHandle>| {
                spawn_local(dial_link(handle.clone(), request, queue));
            };
            handle.outbox.push(shard.index(), ShardMessage::task(dial));
        }
        for (link, message) in effects.to_links {
            if let Some(sender) = links.get(&link) {
                // This fails only if the link has ended, and the migrator is told of that anyway.
                _ = sender.send(message);
            }
        }
        if !links.is_empty() {
            links.retain(|link, _| self.migrator.borrow().uses_link(*link));
        }
        for job in effects.jobs {
            start_job(handle, shard.index(), job);
        }
        if effects.has_more {
            handle.request_end_of_iteration();
        }
    }

    fn is_busy(&self) -> bool {
        self.migrator.borrow().is_busy()
    }

    fn has_paused_slots(&self) -> bool {
        self.migrator.borrow().awaits_cutover_sync()
    }
}

/// Runs the job on another thread, and sends its result back to the shard's thread.
fn start_job(handle: &ShardHandle, shard_index: usize, job: MigrationJob) {
    let sender = handle.outbox.senders[shard_index].clone();
    spawn_blocking(move || {
        let result = job.run();
        let complete = move |handle: &Rc<ShardHandle>| {
            handle.with(|shard| migrator(handle).complete(shard, result));
        };
        send_now(&sender, vec![ShardMessage::task(complete)]);
    });
}

/// Opens and runs the source's end of a link.
async fn dial_link(handle: Rc<ShardHandle>, request: DialRequest, queue: LinkQueue) {
    let on_message = |message| deliver(&handle, request.link, Ok(message));
    let outcome = match MigrationLink::dial(&handle, &request).await {
        Ok(link) => link.run(queue, on_message).await,
        Err(error) => Err(error),
    };
    if let Err(error) = outcome {
        deliver(&handle, request.link, Err(error));
    }
}

/// Runs the target's end of a link, on the connection on which a source has sent `RUVIO IMPORT`.
pub async fn accept_link(
    handle: &ShardHandle,
    reader: SocketReader,
    writer: SocketWriter,
    client_id: u64,
    migration_id: u64,
) {
    let id = LinkId::Accepted { client_id };
    let (sender, queue) = mpsc::unbounded_channel();
    match handle.with(|shard| migrator(handle).accept(shard, id, migration_id)) {
        Ok(()) => {
            MigrationDriver::of(handle)
                .links
                .borrow_mut()
                .insert(id, sender);
        }
        Err(reason) => {
            let refusal = ToSource::Aborted(AbortCause::Failure(reason));
            sender
                .send(MigrationMessage::ToSource(refusal))
                .expect("the queue is open");
            // The link closes once it has sent the refusal.
            drop(sender);
        }
    }
    handle.request_end_of_iteration();
    let link = MigrationLink::accepted(reader, writer);
    if let Err(error) = link
        .run(queue, |message| deliver(handle, id, Ok(message)))
        .await
    {
        tracing::debug!("the link of migration {migration_id} has ended: {error}");
        deliver(handle, id, Err(error));
    }
}

/// Hands the migrator a message from a link, or the error that has ended the link.
fn deliver(handle: &ShardHandle, link: LinkId, received: io::Result<MigrationMessage>) {
    let received = received.map_err(|error| error.to_string());
    handle.with(|shard| migrator(handle).receive_from_link(shard, link, received));
    handle.request_end_of_iteration();
}
