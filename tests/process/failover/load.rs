//! The load is a set of plain clients that write to every member all the time, whatever its role.
//! The clients record what was acknowledged, so that a test can check it afterwards.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{JoinHandle, sleep, spawn};
use std::time::{Duration, Instant};

use super::*;

const LISTS: [&str; 2] = ["{a}list", "{b}list"];
const WRITE_PAUSE: Duration = Duration::from_millis(5);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// The history is everything that the clients have had acknowledged.
#[derive(Default)]
pub struct History {
    /// The items that were acknowledged, each after the index of its list.
    pub items: Vec<(usize, String)>,
    /// The fencing tokens, each with the times of its request and of its reply.
    tokens: Vec<(u64, Instant, Instant)>,
}

/// The load is the running clients, one thread for each.
pub struct Load {
    stop: Arc<AtomicBool>,
    clients: Vec<JoinHandle<History>>,
}

impl Load {
    pub fn start(members: &[SocketAddr]) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let client = |(number, &address): (usize, &SocketAddr)| {
            let stop = stop.clone();
            let list = number / members.len();
            spawn(move || {
                let mut history = History::default();
                let mut numbers = 0..;
                while !stop.load(Relaxed) {
                    // After any failure the client reconnects, and goes on with the next number.
                    if history
                        .run_client(address, list, &mut numbers, &stop)
                        .is_ok()
                    {
                        break;
                    }
                    sleep(RETRY_PAUSE);
                }
                history
            })
        };
        let clients = members
            .iter()
            .cycle()
            .take(members.len() * (LISTS.len() + 1));
        let clients = clients.enumerate().map(client).collect();
        Self { stop, clients }
    }

    pub fn finish(self) -> History {
        self.stop.store(true, Relaxed);
        let mut all = History::default();
        for history in self
            .clients
            .into_iter()
            .map(|client| client.join().unwrap())
        {
            all.items.extend(history.items);
            all.tokens.extend(history.tokens);
        }
        all
    }
}

impl History {
    /// Pushes to the list with this index until `stop` is set. If there is no such list, the client
    /// takes leases instead.
    fn run_client(
        &mut self,
        address: SocketAddr,
        list: usize,
        numbers: &mut impl Iterator<Item = u64>,
        stop: &AtomicBool,
    ) -> Result<()> {
        let mut client = Client::connect(address)?;
        for number in numbers.take_while(|_| !stop.load(Relaxed)) {
            let item = format!("{}:{number}", address.port());
            let asked = Instant::now();
            let command = match LISTS.get(list) {
                Some(list) => format!("RPUSH {list} {item}"),
                None => format!("LEASE {{b}}{item} 1"),
            };
            match ask(&mut client, &command)? {
                Reply::Integer(_) if list < LISTS.len() => self.items.push((list, item)),
                Reply::Integer(token) => self.tokens.push((token as u64, asked, Instant::now())),
                _ => sleep(RETRY_PAUSE),
            }
            sleep(WRITE_PAUSE);
        }
        Ok(())
    }

    /// Checks the history against the data. Returns the guarantee that was broken, if one was.
    pub fn check(&mut self, owner_of: impl Fn(&str) -> Result<Client>) -> Result<Option<String>> {
        for (list, key) in LISTS.iter().enumerate() {
            let found = show(ask(&mut owner_of(key)?, &format!("LRANGE {key} 0 -1"))?);
            let mut all = HashSet::new();
            let mut lasts = HashMap::new();
            for item in found.trim_matches(['[', ']']).split_whitespace() {
                let (writer, number) = item.split_once(':').unwrap();
                let number: u64 = number.parse().unwrap();
                if lasts
                    .insert(writer, number)
                    .is_some_and(|last| last >= number)
                {
                    return Ok(Some(format!("{item} is doubled or out of order in {key}")));
                }
                all.insert(item);
            }
            let mut acknowledged = self.items.iter().filter(|(index, _)| *index == list);
            if let Some((_, item)) = acknowledged.find(|(_, item)| !all.contains(&**item)) {
                return Ok(Some(format!("{item} is lost from {key}")));
            }
        }
        self.tokens.sort();
        let mut last_asked = None;
        for pair in self.tokens.windows(2) {
            let [(lower, asked, _), (token, _, came)] = [pair[0], pair[1]];
            last_asked = last_asked.max(Some(asked));
            if lower == token {
                return Ok(Some(format!("the token {token} came twice")));
            }
            // A later primary has higher tokens, so this happens only if two primaries write at
            // once.
            if Some(came) < last_asked {
                return Ok(Some(format!(
                    "a lower token was asked for after {token} had come"
                )));
            }
        }
        Ok(None)
    }
}
