//! A view is what one coordinator knows at one moment, in Sentinel's terms. Replies and events
//! are both made from views, so they cannot disagree.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use tokio::sync::watch;

use crate::config::Endpoint;

/// This is the part of a coordinator's state that serves Sentinel clients.
#[derive(Default)]
pub struct SentinelState {
    pub views: watch::Sender<Arc<SentinelView>>,
    contacts: Mutex<Contacts>,
}

impl SentinelState {
    pub fn contacts(&self) -> MutexGuard<'_, Contacts> {
        self.contacts.lock().expect("no holder panics")
    }
}

/// This map holds the last contact with each member and each other coordinator, by its address.
pub type Contacts = BTreeMap<Endpoint, Contact>;

/// A contact holds what changes with every ping. It is kept out of the view, because a change
/// of the view wakes every subscriber.
#[derive(Clone, Copy)]
pub struct Contact {
    pub answered_at: Instant,
    /// Whether the node has answered its latest ping.
    pub is_answering: bool,
    /// How many records a member has on disk, in all of its shards together.
    pub offset: u64,
}

/// A view describes every group that has a primary, and the other coordinators.
#[derive(Clone, Default, PartialEq)]
pub struct SentinelView {
    pub groups: BTreeMap<String, SentinelGroup>,
    /// The other voting coordinators, by their ids.
    pub coordinators: BTreeMap<u64, Node>,
    /// How many coordinators are a majority of the voters.
    pub quorum: usize,
}

/// A group's view joins the agreed state with what this coordinator has seen of the members.
#[derive(Clone, PartialEq)]
pub struct SentinelGroup {
    pub primary: Node,
    pub replicas: Vec<Node>,
    pub epoch: u64,
    pub failovers: u64,
    pub is_failing_over: bool,
    /// Since when the primary is both down and being replaced. Sentinel calls this objectively down.
    pub agreed_down_since: Option<Instant>,
}

impl SentinelGroup {
    pub fn members(&self) -> impl Iterator<Item = &Node> {
        std::iter::once(&self.primary).chain(&self.replicas)
    }

    pub fn member(&self, address: &Endpoint) -> Option<&Node> {
        self.members().find(|member| member.address == *address)
    }
}

/// A node is a member or another coordinator. A member that stops answering keeps the values that
/// it last reported.
#[derive(Clone, PartialEq)]
pub struct Node {
    pub address: Endpoint,
    /// This is empty until a member has answered.
    pub run_id: String,
    pub known_since: Instant,
    /// Since when the node does not answer.
    pub disconnected_since: Option<Instant>,
    /// Since when clients should avoid the node. Sentinel calls this subjectively down.
    pub down_since: Option<Instant>,
    /// The role that a member has reported, as `master` or `slave`, and since when it reports that.
    pub reported_role: Option<(&'static str, Instant)>,
    /// Whether a member has been a primary, and has followed no other member since.
    pub was_primary: bool,
    /// The member that a replica follows, by the address at which clients reach that member.
    pub source: Option<Endpoint>,
    /// The last member to which a replica has had a working link.
    pub linked_source: Option<Endpoint>,
    /// Since when a replica has no working link.
    pub link_down_since: Option<Instant>,
}

impl Node {
    pub fn new(address: Endpoint, now: Instant) -> Self {
        Self {
            address,
            run_id: String::new(),
            known_since: now,
            disconnected_since: None,
            down_since: None,
            reported_role: None,
            was_primary: false,
            source: None,
            linked_source: None,
            link_down_since: None,
        }
    }

    pub fn is_down(&self) -> bool {
        self.down_since.is_some()
    }
}

/// Returns a coordinator's id in the form of a Sentinel's, which has 40 hexadecimal digits. The
/// digits stay decimal, so that an operator recognises the id.
pub fn sentinel_id(id: u64) -> String {
    format!("{id:040}")
}
