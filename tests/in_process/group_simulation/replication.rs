//! These tasks stand in for `replication::drivers`. They pump the real state machines in the same way,
//! over the simulated network.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::future::pending;
use std::io::{Error, Result};
use std::rc::Rc;

use tokio::sync::Notify;

use super::executor::{sleep_micros, sleep_ms};
use super::network::Stream;
use super::scenario::Safeguard;
use super::server::{Crash, Handle, Server};
use super::world::Event;
use crate::clock::Clock;
use crate::cluster::{Assignment, MemberReport, Ping, Role};
use crate::config::Endpoint;
use crate::net::frame::encode_frame;
use crate::net::link::FrameBody;
use crate::replication::wire::ToPrimary;
use crate::replication::{
    Environment, Link, LinkStep, Receiver, ReceiverStep, ReplicaLink, Started,
};
use crate::shard::{Client, Shard};

/// The supervisor's jobs change the role file and replace logs, so crashes within them matter most.
const SUPERVISOR_CRASH_ODDS: u64 = 40;

/// The supervisor's environment in a simulated server.
#[derive(Clone)]
pub struct SimEnvironment {
    first: Handle,
    /// Whether the last request to a primary was for a snapshot.
    is_resyncing: Rc<Cell<bool>>,
}

/// A replica's end of a link.
pub struct SimLink {
    stream: Stream,
    is_resyncing: Rc<Cell<bool>>,
}

impl SimEnvironment {
    pub fn new(first: Handle) -> Self {
        Self {
            first,
            is_resyncing: Rc::default(),
        }
    }
}

impl Environment for SimEnvironment {
    type Link = SimLink;

    fn with_first_shard<T>(&self, look: impl FnOnce(&Shard) -> T) -> T {
        look(&self.first.shard.borrow())
    }

    fn on_shard<T: Send + 'static>(
        &self,
        index: usize,
        mut attempt: impl FnMut(&mut Shard) -> Option<T> + Send + 'static,
    ) -> Started<T> {
        let reload = match self.is_resyncing.get() {
            true => Event::FullResync,
            false => Event::Rewind,
        };
        Box::pin(
            self.first
                .sibling(index)
                .start(async move |handle: Handle| {
                    sleep_micros(20).await;
                    loop {
                        let reloads = handle.with(|shard| shard.reloads());
                        let outcome = handle.with(&mut attempt);
                        let has_reloaded =
                            index == 0 && handle.with(|shard| shard.reloads()) > reloads;
                        handle.server.world().count_if(has_reloaded, reload);
                        handle.request_end_of_iteration();
                        match outcome {
                            Some(value) => {
                                handle.progress.notify_waiters();
                                return value;
                            }
                            None => handle.progress.notified().await,
                        }
                    }
                }),
        )
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Clock) -> T + Send + 'static,
    ) -> Result<T> {
        let clock = self.first.thread.clock();
        Ok(self
            .first
            .blocking(SUPERVISOR_CRASH_ODDS, move || work(&clock))
            .await)
    }

    async fn sleep_ms(&self, ms: u64) {
        sleep_ms(ms).await;
    }

    async fn dial(&self, address: &Endpoint) -> Result<SimLink> {
        let machine = &self.first.server.machine;
        let shards = machine.config.shards.to_string();
        self.is_resyncing.set(false);
        let network = &machine.world.network;
        Ok(SimLink {
            stream: network
                .open_link(machine.host, address, "FOLLOW", &shards)
                .await?,
            is_resyncing: self.is_resyncing.clone(),
        })
    }

    fn receive(&self, index: usize, link: SimLink) -> Started<Error> {
        let work = async move |handle: Handle| receive_log(&handle, &link.stream).await;
        Box::pin(self.first.sibling(index).start(work))
    }

    async fn exit(&self) -> Infallible {
        self.first.server.crash(Crash::Kill);
        pending().await
    }
}

impl Link for SimLink {
    async fn send(&mut self, message: &ToPrimary) -> Result<()> {
        self.is_resyncing
            .set(matches!(message, ToPrimary::Snapshot { .. }));
        self.stream.send(encode_frame(message));
        Ok(())
    }

    async fn next(&mut self) -> Result<FrameBody> {
        self.stream.next_frame().await
    }
}

/// Pumps a replica's `Receiver` until the link fails.
async fn receive_log(handle: &Handle, stream: &Stream) -> Error {
    let receiver = RefCell::new(handle.with(Receiver::new));
    let applied = Notify::new();
    let apply = async {
        loop {
            let frame = stream.next_frame().await?;
            loop {
                let step = handle.with(|shard| receiver.borrow_mut().apply(shard, &frame))?;
                handle.request_end_of_iteration();
                match step {
                    ReceiverStep::Done {
                        has_committed: true,
                    } => break handle.progress.notify_waiters(),
                    ReceiverStep::Done { .. } => break applied.notify_waiters(),
                    ReceiverStep::Yielded => sleep_micros(10).await,
                    ReceiverStep::Blocked => handle.progress.notified().await,
                }
            }
        }
    };
    let acknowledge = async {
        loop {
            match handle.with(|shard| receiver.borrow_mut().poll_ack(shard))? {
                Some(ack) => stream.send(encode_frame(&ack)),
                None => tokio::select! {
                    biased;
                    () = handle.progress.notified() => {}
                    () = applied.notified() => {}
                },
            }
        }
    };
    let Err(error): Result<Infallible> = tokio::select! {
        biased;
        failed = apply => failed,
        failed = acknowledge => failed,
    };
    error
}

/// Pumps the `ReplicaLink` of a connection that has sent `RUVIO FOLLOW`, until the link ends.
pub async fn serve_replica(handle: &Handle, stream: &Stream, client: &Client) {
    let Some(link) = handle.with(|shard| ReplicaLink::new(shard, client)) else {
        return;
    };
    let link = RefCell::new(link);
    let receive = async {
        while link.borrow().expects_messages() {
            let message = stream.next_frame().await?.decode()?;
            handle.with(|shard| link.borrow_mut().receive(shard, message))?;
            handle.progress.notify_waiters();
            handle.request_end_of_iteration();
        }
        pending().await
    };
    let ended = tokio::select! {
        biased;
        ended = receive => ended,
        ended = send_to_replica(handle, &link, stream) => ended,
    };
    handle.with(|shard| link.into_inner().close(shard, ended));
    handle.request_end_of_iteration();
}

async fn send_to_replica(
    handle: &Handle,
    link: &RefCell<ReplicaLink>,
    stream: &Stream,
) -> Result<()> {
    let mut job = None;
    loop {
        let requested = handle.with(|shard| shard.log().requested_sync());
        let step = handle.with(|shard| link.borrow_mut().poll(shard));
        if handle.with(|shard| shard.log().requested_sync()) != requested {
            handle.request_end_of_iteration();
        }
        match step {
            LinkStep::Send(frame) => stream.send(frame),
            LinkStep::Start(work) => job = Some(Box::pin(handle.blocking(u64::MAX, work))),
            LinkStep::Wait(ms) => tokio::select! {
                biased;
                () = handle.progress.notified() => {}
                () = handle.appended.notified() => {}
                Some(result) = async { Some(job.as_mut()?.await) } => {
                    job = None;
                    link.borrow_mut().complete(result);
                }
                Some(()) = async { sleep_ms(ms?).await; Some(()) } => {}
            },
            LinkStep::Close(ended) => return ended,
        }
    }
}

/// Answers a coordinator's pings until the link ends. This runs off the shards' threads.
pub async fn serve_coordinator(server: Rc<Server>, stream: Stream) {
    while let Ok(frame) = stream.next_frame().await {
        let ping = frame.decode().unwrap();
        let report = if server.world().scenario.removed == Some(Safeguard::Fence) {
            answer_without_fence(&server, ping)
        } else {
            server.agent.take_ping(ping, server.elapsed_ms());
            server.report()
        };
        stream.send(encode_frame(&report));
    }
}

/// Keeps each fence from the server for a while, and reports the server as fenced meanwhile.
fn answer_without_fence(server: &Server, mut ping: Ping) -> MemberReport {
    const WITHHELD_MS: u64 = 600;
    let now_ms = server.elapsed_ms();
    let mut withheld = server.withheld_fence.borrow_mut();
    let epoch = server.report().epoch;
    let is_new_fence =
        |it: &mut Assignment| it.role == Role::Replica(None) && (1..it.epoch).contains(&epoch);
    if withheld.is_some() {
        ping.assignment = withheld
            .take_if(|(_, until_ms)| now_ms >= *until_ms)
            .map(|(fence, _)| fence);
    } else if let Some(fence) = ping.assignment.take_if(is_new_fence) {
        *withheld = Some((fence, now_ms + WITHHELD_MS));
    }
    server.agent.take_ping(ping, now_ms);
    match &*withheld {
        None => server.report(),
        Some((fence, _)) => MemberReport {
            epoch: fence.epoch,
            role: Role::Replica(None),
            since_lease_renewal_ms: u64::MAX,
            primary: None,
            ..server.report()
        },
    }
}
