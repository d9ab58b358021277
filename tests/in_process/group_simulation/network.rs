//! The network carries ordered streams of messages between hosts, as TCP does.
//!
//! - Each message is delayed, now and then by much more than usual.
//! - A route can go silent in one direction. What is sent meanwhile arrives after the silence.
//! - A host's streams can break, which loses what is under way.
//! - The streams of a host that loses power end only after a while.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::io::{Error, ErrorKind, Result};
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::{Rc, Weak};

use bytes::BytesMut;
use tokio::sync::{Notify, mpsc};

use super::executor::{now_micros, one_in, random, sleep_until, timeout};
use crate::cluster::LINK_VERSION;
use crate::config::Endpoint;
use crate::log::metadata::FORMAT_VERSION;
use crate::net::frame::{FRAME_BYTES_MAX, decode_frame};
use crate::net::link::{FrameBody, LINK_TIMEOUT};
use crate::tests::conversation::render;

pub const LINK_TIMEOUT_MS: u64 = LINK_TIMEOUT.as_millis() as u64;

/// A host is one machine. Its address exists only within the simulation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Host(pub u8);

impl Host {
    pub fn socket(self) -> SocketAddr {
        (Ipv4Addr::new(192, 0, 2, self.0), 7000).into()
    }

    pub fn endpoint(self) -> Endpoint {
        self.socket().to_string().parse().unwrap()
    }

    fn of(address: &Endpoint) -> Self {
        Self(address.host.parse::<Ipv4Addr>().unwrap().octets()[3])
    }
}

/// The network knows the ports that are open, and the routes that are silent.
pub struct Network {
    latency_micros: u64,
    listeners: RefCell<BTreeMap<Endpoint, mpsc::UnboundedSender<Stream>>>,
    silent_until_micros: RefCell<BTreeMap<(Host, Host), u64>>,
    pipes: RefCell<Vec<Weak<Pipe>>>,
}

/// A pipe is one direction of a stream.
struct Pipe {
    from: Host,
    to: Host,
    /// The messages with the times of their arrival. `None` is the end of the stream.
    queue: RefCell<VecDeque<(u64, Option<Vec<u8>>)>>,
    has_ended: Cell<bool>,
    pushed: Notify,
}

impl Pipe {
    fn push(&self, at_micros: u64, message: Option<Vec<u8>>) {
        if !self.has_ended.get() {
            self.has_ended.set(message.is_none());
            self.queue.borrow_mut().push_back((at_micros, message));
            self.pushed.notify_one();
        }
    }
}

impl Network {
    pub fn new(latency_micros: u64) -> Rc<Self> {
        Rc::new(Self {
            latency_micros,
            listeners: RefCell::default(),
            silent_until_micros: RefCell::default(),
            pipes: RefCell::default(),
        })
    }

    /// Returns when a message that is sent now arrives, unless an earlier one holds it up.
    fn arrival_micros(&self, from: Host, to: Host) -> u64 {
        let factor = if one_in(100) { 20 } else { 1 };
        let delay = random(self.latency_micros / 2..=self.latency_micros * factor);
        match self.silent_until_micros.borrow().get(&(from, to)) {
            // Each stream sends again at a time of its own.
            Some(&until) if until > now_micros() => until + delay + random(..200_000),
            _ => now_micros() + delay,
        }
    }

    /// Opens a port, until the receiver is dropped.
    pub fn listen(&self, address: Endpoint) -> mpsc::UnboundedReceiver<Stream> {
        let (sender, accepted) = mpsc::unbounded_channel();
        self.listeners.borrow_mut().insert(address, sender);
        accepted
    }

    pub async fn connect(self: &Rc<Self>, from: Host, address: &Endpoint) -> Result<Stream> {
        let to = Host::of(address);
        sleep_until(self.arrival_micros(from, to)).await;
        sleep_until(self.arrival_micros(to, from)).await;
        let [outgoing, incoming] = [(from, to), (to, from)].map(|(from, to)| {
            let pipe = Rc::new(Pipe {
                from,
                to,
                queue: RefCell::default(),
                has_ended: false.into(),
                pushed: Notify::new(),
            });
            self.pipes.borrow_mut().push(Rc::downgrade(&pipe));
            pipe
        });
        let stream = |outgoing: &Rc<Pipe>, incoming: &Rc<Pipe>| Stream {
            network: self.clone(),
            outgoing: outgoing.clone(),
            incoming: incoming.clone(),
        };
        let listeners = self.listeners.borrow();
        match listeners
            .get(address)
            .map(|it| it.send(stream(&incoming, &outgoing)))
        {
            Some(Ok(())) => Ok(stream(&outgoing, &incoming)),
            _ => Err(ErrorKind::ConnectionRefused.into()),
        }
    }

    /// Opens a link as `OutboundLink::open` does.
    pub async fn open_link(
        self: &Rc<Self>,
        from: Host,
        address: &Endpoint,
        verb: &str,
        argument: &str,
    ) -> Result<Stream> {
        let open = async {
            let stream = self.connect(from, address).await?;
            let command = format!("RUVIO {verb} {LINK_VERSION} {FORMAT_VERSION} {argument}");
            stream.call_for_success(command.trim_end()).await?;
            Ok(stream)
        };
        timeout(LINK_TIMEOUT_MS, open).await?
    }

    pub fn silence(&self, from: Host, to: Host, ms: u64) {
        let mut routes = self.silent_until_micros.borrow_mut();
        let until_micros = routes.entry((from, to)).or_default();
        *until_micros = (now_micros() + ms * 1000).max(*until_micros);
    }

    /// Breaks the streams between `host` and the hosts that `is_peer` accepts. The other ends learn
    /// of that within `notice_ms`.
    pub fn break_streams(&self, host: Host, is_peer: impl Fn(Host) -> bool, notice_ms: u64) {
        self.pipes
            .borrow_mut()
            .retain(|pipe| pipe.strong_count() > 0);
        for pipe in self.pipes.borrow().iter().filter_map(Weak::upgrade) {
            if pipe.from == host && is_peer(pipe.to) || pipe.to == host && is_peer(pipe.from) {
                let mut queue = pipe.queue.borrow_mut();
                let kept = random(..=queue.len() as u64);
                queue.truncate(kept as usize);
                drop(queue);
                pipe.has_ended.set(false);
                let at_micros = self.arrival_micros(pipe.from, pipe.to);
                pipe.push(at_micros + random(..=notice_ms * 1000), None);
            }
        }
    }
}

/// A stream is one end of a connection. Dropping it closes the connection.
pub struct Stream {
    network: Rc<Network>,
    outgoing: Rc<Pipe>,
    incoming: Rc<Pipe>,
}

impl Stream {
    pub fn peer(&self) -> Host {
        self.outgoing.to
    }

    pub fn send(&self, message: Vec<u8>) {
        self.push(Some(message));
    }

    fn push(&self, message: Option<Vec<u8>>) {
        let pipe = &self.outgoing;
        pipe.push(self.network.arrival_micros(pipe.from, pipe.to), message);
    }

    /// Waits for the next message. The call is cancel safe.
    pub async fn receive(&self) -> Result<Vec<u8>> {
        let pipe = &self.incoming;
        loop {
            let next = pipe
                .queue
                .borrow()
                .front()
                .map(|(at, it)| (*at, it.is_some()));
            match next {
                None => pipe.pushed.notified().await,
                Some((at_micros, _)) if at_micros > now_micros() => sleep_until(at_micros).await,
                Some((_, false)) => return Err(Error::other("it has closed the connection")),
                Some(_) => return Ok(pipe.queue.borrow_mut().pop_front().unwrap().1.unwrap()),
            }
        }
    }

    /// Waits for the next frame, with the timeout of a real link.
    pub async fn next_frame(&self) -> Result<FrameBody> {
        let message = timeout(LINK_TIMEOUT_MS, self.receive()).await??;
        let body = decode_frame(&mut BytesMut::from(&message[..]), FRAME_BYTES_MAX);
        Ok(FrameBody(
            body.unwrap().expect("a message is a whole frame"),
        ))
    }

    /// Sends a command whose words are separated by spaces, and returns the reply in script notation.
    pub async fn call(&self, command: &str) -> Result<String> {
        self.send(command.into());
        Ok(render(&self.receive().await?))
    }

    /// Works like `call`, but fails for an error reply.
    pub async fn call_for_success(&self, command: &str) -> Result<String> {
        let reply = self.call(command).await?;
        match reply.strip_prefix('-') {
            Some(error) => Err(Error::other(error.to_string())),
            None => Ok(reply),
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.push(None);
    }
}
