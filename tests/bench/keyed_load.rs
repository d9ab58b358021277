//! This load generator uses chosen keys, because `redis-benchmark` cannot pick keys by slot.

use std::io::{Error, Read, Result, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::rows::VALUE_BYTES;
use crate::support::server::Server;

const CLIENTS: usize = 50;
const PIPELINE: usize = 16;

/// The load consists of one of these commands.
#[derive(Clone, Copy)]
pub enum Command {
    Set,
    Get,
}

impl Command {
    pub fn name(self) -> &'static str {
        match self {
            Self::Set => "SET",
            Self::Get => "GET",
        }
    }

    fn request_and_reply(self, key: &str) -> [String; 2] {
        let bulk = |word: &str| format!("${}\r\n{word}\r\n", word.len());
        let start = bulk(self.name()) + &bulk(key);
        let value = bulk(&"x".repeat(VALUE_BYTES));
        match self {
            Self::Set => [format!("*3\r\n{start}{value}"), "+OK\r\n".into()],
            Self::Get => [format!("*2\r\n{start}"), value],
        }
    }
}

/// A keyed load is a set of connected clients with prepared pipelines.
pub struct KeyedLoad {
    /// Each client's socket, and the pipelines that the client sends in turn.
    clients: Vec<(TcpStream, Vec<String>)>,
    replies: String,
    waves: usize,
}

impl KeyedLoad {
    /// Spreads the clients evenly over the first shards' ports, one port for each list of keys.
    pub fn new(server: &Server, command: Command, keys_by_port: &[&[String]]) -> Result<Self> {
        Self::connect(|shard| server.address_of(shard), command, keys_by_port)
    }

    pub fn on_server_port(server: &Server, command: Command, keys: &[String]) -> Result<Self> {
        Self::connect(|_| server.address(), command, &[keys])
    }

    fn connect(
        address_of: impl Fn(u16) -> std::net::SocketAddr,
        command: Command,
        keys_by_port: &[&[String]],
    ) -> Result<Self> {
        let connect = |index: usize| {
            let shard = index % keys_by_port.len();
            let stream = TcpStream::connect(address_of(shard as u16))?;
            stream.set_nodelay(true)?;
            let request = |_| {
                let key = fastrand::choice(keys_by_port[shard]).expect("there are keys");
                let [request, _] = command.request_and_reply(key);
                request
            };
            let pipeline = |_| String::from_iter((0..PIPELINE).map(request));
            Ok((stream, (0..500).map(pipeline).collect()))
        };
        Ok(Self {
            clients: (0..CLIENTS).map(connect).collect::<Result<_>>()?,
            replies: command.request_and_reply("")[1].repeat(PIPELINE),
            waves: 0,
        })
    }

    /// Sends `rate` requests a second, until `stop` is set.
    pub fn run_at(&mut self, rate: f64, stop: &AtomicBool) -> Result<()> {
        let start = Instant::now();
        let mut requests = 0.0;
        while !stop.load(Relaxed) {
            requests += self.run_for(Duration::from_micros(100))?;
            let due = Duration::from_secs_f64(requests / rate);
            std::thread::sleep(due.saturating_sub(start.elapsed()));
        }
        Ok(())
    }

    /// Sends requests as fast as possible, and returns their number.
    pub fn run_for(&mut self, time: Duration) -> Result<f64> {
        let start = Instant::now();
        let first_wave = self.waves;
        let mut replies = vec![0; self.replies.len()];
        loop {
            let is_over = start.elapsed() >= time;
            for (stream, pipelines) in &mut self.clients {
                if self.waves > first_wave {
                    stream.read_exact(&mut replies)?;
                    if replies != self.replies.as_bytes() {
                        return Err(Error::other(replies.escape_ascii().to_string()));
                    }
                }
                if !is_over {
                    stream.write_all(pipelines[self.waves % pipelines.len()].as_bytes())?;
                }
            }
            if is_over {
                return Ok(((self.waves - first_wave) * CLIENTS * PIPELINE) as f64);
            }
            self.waves += 1;
        }
    }
}
