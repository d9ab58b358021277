//! One thread opens and runs the links to this server's sources.
//!
//! It is not a shard's thread, because a cluster has many groups. Looking up the names of those
//! that are down would take up the blocking pool that a shard needs for reading its log.

use std::collections::BTreeMap;
use std::io::Result;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep, timeout};

use super::link::Link;
use super::sources::{Source, Sources};
use super::wire::{Batch, Caller, LINK_ARGUMENT};
use crate::clock::{Clock, SystemClock};
use crate::config::Endpoint;
use crate::net::link::OutboundLink;
use crate::net::tls::Tls;
use crate::pubsub::Peer;
use crate::runtime::{ShardHandle, ShardSender, TICK_MS};
use crate::shard::ServerState;

/// The delay before the next attempt doubles with each failure, within these bounds.
const RETRY_DELAY_MIN: Duration = Duration::from_millis(20);
const RETRY_DELAY_MAX: Duration = Duration::from_millis(500);

/// What the links of the dialing thread share.
struct Dialer {
    server: Arc<ServerState>,
    senders: Vec<ShardSender>,
    own_address: Endpoint,
    tls: Tls,
    clock: SystemClock,
    sources: watch::Receiver<Sources>,
}

/// Starts the thread, and returns a task for shard 0, whose handle is `first`, that tells the
/// thread of each change of role or map. The thread ends when that task is dropped.
pub fn start(first: Rc<ShardHandle>, clock: SystemClock) -> Result<impl Future<Output = ()>> {
    let (sender, sources) = watch::channel(Sources::of(&first.shard.borrow()));
    let dialer = first.with(|shard| Dialer {
        server: shard.server().clone(),
        senders: first.outbox.senders.clone(),
        own_address: shard.context.own_address(),
        tls: first.tls.clone(),
        clock,
        sources,
    });
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().thread_name("messages").build()?;
    let run = move || {
        let links = tokio::task::LocalSet::new();
        links.block_on(&runtime, Rc::new(dialer).follow_sources());
    };
    std::thread::Builder::new()
        .name("messages".into())
        .spawn(run)?;
    Ok(async move {
        loop {
            sleep(Duration::from_millis(TICK_MS)).await;
            let shard = first.shard.borrow();
            let is_current = sender.borrow().is_current(&shard);
            if !is_current {
                sender.send_replace(Sources::of(&shard));
            }
        }
    })
}

impl Dialer {
    /// Keeps one task for each source.
    async fn follow_sources(self: Rc<Self>) {
        let mut sources = self.sources.clone();
        let mut tasks = BTreeMap::<Source, JoinHandle<()>>::new();
        loop {
            let wanted = sources.borrow_and_update().wanted();
            for (_, task) in tasks.extract_if(.., |source, _| !wanted.contains(source)) {
                task.abort();
            }
            for source in wanted {
                let start = |source: &Source| spawn_local(self.clone().keep_link(source.clone()));
                tasks.entry(source).or_insert_with_key(start);
            }
            if sources.changed().await.is_err() {
                return;
            }
        }
    }

    /// Opens a link to one source, and opens it again whenever it fails.
    async fn keep_link(self: Rc<Self>, (address, caller): Source) {
        let mut sources = self.sources.clone();
        let mut delay = RETRY_DELAY_MIN;
        let mut logged_failure = String::new();
        let now_ms = || self.clock.elapsed_ms();
        loop {
            let config = sources.borrow_and_update().config.clone();
            let open = async {
                let name = format!("messages-{}", self.own_address);
                let tls = self.tls.clone();
                let mut link =
                    OutboundLink::open(&address, name, &config, tls, "FOLLOW", LINK_ARGUMENT)
                        .await?;
                link.send(&caller).await?;
                link.next().await?.decode::<Batch>()?;
                Result::Ok(link.split())
            };
            let failure = match open.await {
                Ok((frames, writer)) => {
                    tracing::debug!("the link for pub/sub messages to {address} is up");
                    let peer = match caller {
                        Caller::Replica => Peer::Primary {
                            is_in_cluster: config.cluster_group.is_some(),
                        },
                        Caller::OtherGroup => Peer::SendingGroup,
                    };
                    let opened = Instant::now();
                    let link = Link::new(&self.server, self.senders.clone(), peer, &now_ms);
                    let failure = link.run(frames, writer).await;
                    if opened.elapsed() > RETRY_DELAY_MAX {
                        delay = RETRY_DELAY_MIN;
                        logged_failure.clear();
                    }
                    failure.to_string()
                }
                Err(failure) => failure.to_string(),
            };
            if failure != logged_failure {
                tracing::warn!("no pub/sub messages can come from {address}: {failure}");
                logged_failure = failure;
            }
            if let Ok(Err(_)) = timeout(delay, sources.changed()).await {
                return;
            }
            delay = (2 * delay).min(RETRY_DELAY_MAX);
        }
    }
}
