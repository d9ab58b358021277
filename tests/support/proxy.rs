//! Proxies sit between a test's own processes, so that the test can stall a link in either
//! direction, delay it, or damage its bytes.

use std::io::{Read, Result, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{sleep, spawn};
use std::time::Duration;

use super::ports::Ports;

/// A network holds the faults that all proxies of one test apply.
#[derive(Clone, Default)]
pub struct Network(Arc<Mutex<Faults>>);

#[derive(Default)]
struct Faults {
    cuts: Vec<Cut>,
    damaged: Option<&'static str>,
    held: Option<String>,
    has_held: bool,
    delay: Duration,
}

/// A cut stalls all traffic from one process to another. A process is known by the name that it
/// sends with `CLIENT SETNAME`, and a server by the name that it uses as a replica. An empty name
/// matches any process.
pub struct Cut {
    pub from: String,
    pub to: String,
    /// If this is set, only the links to this shard's port are cut.
    pub shard: Option<u16>,
}

impl Network {
    fn faults(&self) -> MutexGuard<'_, Faults> {
        self.0.lock().unwrap()
    }

    pub fn cut(&self, cut: Cut) {
        self.faults().cuts.push(cut);
    }

    pub fn heal(&self) {
        *self.faults() = Faults::default();
    }

    /// Delays what any link carries by at least this much in each direction.
    pub fn delay(&self, one_way: Duration) {
        self.faults().delay = one_way;
    }

    fn wait_for_trips(&self, trips: u32) {
        let delay = self.faults().delay;
        sleep(delay * trips);
    }

    /// Flips a bit in the next occurrence of `text` on any link.
    pub fn damage_next(&self, text: &'static str) {
        self.faults().damaged = Some(text);
    }

    /// Stalls any link just before it would deliver `text`.
    pub fn hold_from(&self, text: &str) {
        let mut faults = self.faults();
        faults.held = Some(text.into());
        faults.has_held = false;
    }

    /// Returns whether a link has stalled at the text given to `hold_from`.
    pub fn has_held(&self) -> bool {
        self.faults().has_held
    }

    /// Ends the stall that `hold_from` began. Cuts stay in place.
    pub fn let_go(&self) {
        self.faults().held = None;
    }

    fn is_held(&self, [from, to]: [&str; 2], shard: u16, bytes: &mut [u8]) -> bool {
        let mut faults = self.faults();
        let find = |text: &str| memchr::memmem::find(bytes, text.as_bytes());
        let is_held = faults.held.as_deref().and_then(find).is_some();
        faults.has_held |= is_held;
        if let Some(offset) = faults.damaged.and_then(find) {
            bytes[offset] ^= 1;
            faults.damaged = None;
        }
        let is = |name: &str, wanted: &str| wanted.is_empty() || name == wanted;
        let applies = |cut: &Cut| {
            is(from, &cut.from)
                && is(to, &cut.to)
                && cut.shard.is_none_or(|cut_shard| cut_shard == shard)
        };
        is_held || faults.cuts.iter().any(applies)
    }

    /// Copies one direction of a link until it closes. It starts with `bytes`, which have been read
    /// already.
    fn pump(
        &self,
        ends: [&str; 2],
        shard: u16,
        [mut from, mut to]: [&TcpStream; 2],
        mut bytes: Vec<u8>,
    ) {
        let mut pump = || -> Result<()> {
            let mut len = bytes.len();
            bytes.extend_from_slice(&[0; 64 << 10]);
            loop {
                while self.is_held(ends, shard, &mut bytes[..len]) {
                    sleep(Duration::from_millis(5));
                }
                self.wait_for_trips((len > 0).into());
                to.write_all(&bytes[..len])?;
                len = from.read(&mut bytes)?;
                if len == 0 {
                    return Ok(());
                }
            }
        };
        // An error only means that one end has closed.
        _ = pump();
        while self.is_held(ends, shard, &mut []) {
            sleep(Duration::from_millis(5));
        }
        _ = to.shutdown(Shutdown::Both);
    }

    fn forward_connection(
        &self,
        mut caller: TcpStream,
        callee: &str,
        target: SocketAddr,
        shard: u16,
    ) -> Result<()> {
        let mut first = vec![0; 1024];
        let len = caller.read(&mut first)?;
        first.truncate(len);
        let text = String::from_utf8_lossy(&first).into_owned();
        let name = text.split("\r\n").nth(6).unwrap_or_default();
        let name = &name
            .replace("source-", "replica-")
            .replace("messages-", "replica-");
        // This stands for TCP's handshake.
        self.wait_for_trips(2);
        let target = TcpStream::connect(target)?;
        caller.set_nodelay(true)?;
        target.set_nodelay(true)?;
        std::thread::scope(|scope| {
            scope.spawn(|| self.pump([callee, name], shard, [&target, &caller], Vec::new()));
            self.pump([name, callee], shard, [&caller, &target], first);
        });
        Ok(())
    }
}

/// A proxy forwards connections to one process. Dropping the proxy closes its ports.
pub struct Proxy {
    ports: Ports,
    listeners: Vec<TcpListener>,
    network: Network,
}

impl Proxy {
    pub fn start(network: &Network, name: &str, target: SocketAddr, shards: u16) -> Result<Self> {
        let first_shard_offset = u16::from(shards > 1);
        let ports = Ports::reserve(first_shard_offset + shards)?;
        let mut listeners = Vec::new();
        for offset in 0..first_shard_offset + shards {
            // For cuts, the server port counts as that of shard 0.
            let shard = offset.saturating_sub(first_shard_offset);
            let target = SocketAddr::new(target.ip(), target.port() + offset);
            let listener = TcpListener::bind((ports.first.ip(), ports.first.port() + offset))?;
            listeners.push(listener.try_clone()?);
            let network = network.clone();
            let name = name.to_string();
            spawn(move || {
                for caller in listener.incoming().map_while(Result::ok) {
                    let network = network.clone();
                    let name = name.clone();
                    spawn(move || network.forward_connection(caller, &name, target, shard));
                }
            });
        }
        let network = network.clone();
        Ok(Self {
            ports,
            listeners,
            network,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.ports.first
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.network.heal();
        for listener in &self.listeners {
            _ = rustix::net::shutdown(listener, rustix::net::Shutdown::Both);
        }
    }
}
