//! Load on chosen keys. `redis-benchmark` cannot pick keys by their slots.

use std::io::{Error, Read, Result, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::rows::VALUE_BYTES;
use crate::support::server::Server;

const CLIENTS: usize = 50;
const PIPELINE: usize = 16;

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
        let (start, value) = (
            bulk(self.name()) + &bulk(key),
            bulk(&"x".repeat(VALUE_BYTES)),
        );
        match self {
            Self::Set => [format!("*3\r\n{start}{value}"), "+OK\r\n".into()],
            Self::Get => [format!("*2\r\n{start}"), value],
        }
    }
}

pub struct Load {
    /// Each with the pipelines that it sends in turn.
    clients: Vec<(TcpStream, Vec<String>)>,
    replies: String,
    waves: usize,
}

impl Load {
    /// The clients are dealt to the first ports, each of which has its list of keys.
    pub fn new(server: &Server, command: Command, keys_by_port: &[&[String]]) -> Result<Self> {
        let connect = |index: usize| {
            let shard = index % keys_by_port.len();
            let stream = TcpStream::connect(server.address_of(shard as u16))?;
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

    /// Sends so many requests a second, until it is told to stop.
    pub fn run_at(&mut self, rate: f64, stop: &AtomicBool) -> Result<()> {
        let (start, mut requests) = (Instant::now(), 0.0);
        while !stop.load(Relaxed) {
            requests += self.run_for(Duration::from_micros(100))?;
            let due = Duration::from_secs_f64(requests / rate);
            std::thread::sleep(due.saturating_sub(start.elapsed()));
        }
        Ok(())
    }

    /// Gives the number of requests.
    pub fn run_for(&mut self, time: Duration) -> Result<f64> {
        let (start, first_wave) = (Instant::now(), self.waves);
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
