//! Clients that write to every member all the time, whatever its role, and what they were promised.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{JoinHandle, sleep, spawn};
use std::time::{Duration, Instant};

use super::*;

const LISTS: [&str; 2] = ["{a}list", "{b}list"];

#[derive(Default)]
pub struct History {
    /// The items that were acknowledged, each with its list.
    pub items: Vec<(usize, String)>,
    /// Each with when it was asked for, and when it came. They wait for no replica.
    tokens: Vec<(u64, Instant, Instant)>,
}

pub struct Load {
    stop: Arc<AtomicBool>,
    clients: Vec<JoinHandle<History>>,
}

impl Load {
    pub fn start(members: &[SocketAddr]) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let client = |(number, &address): (usize, &SocketAddr)| {
            let (stop, list) = (stop.clone(), number / members.len());
            spawn(move || {
                let (mut history, mut numbers) = (History::default(), 0..);
                while !stop.load(Relaxed) {
                    // Whatever has failed, it comes again with the next number.
                    let Err(_) = history.converse(address, list, &mut numbers, &stop) else {
                        break;
                    };
                    sleep(Duration::from_millis(20));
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
        for history in self.clients.into_iter().map(|it| it.join().unwrap()) {
            all.items.extend(history.items);
            all.tokens.extend(history.tokens);
        }
        all
    }
}

impl History {
    /// A client without a list takes leases.
    fn converse(
        &mut self,
        address: SocketAddr,
        list: usize,
        numbers: &mut impl Iterator<Item = u64>,
        stop: &AtomicBool,
    ) -> Result<()> {
        let mut client = Client::connect(address)?;
        if list < LISTS.len()
            && ask(&mut client, "CLIENT DURABILITY REPLICAS 1 TIMEOUT 300")? != Reply::ok()
        {
            return Err(std::io::Error::other("it is not ready"));
        }
        for number in numbers.take_while(|_| !stop.load(Relaxed)) {
            let (item, asked) = (format!("{}:{number}", address.port()), Instant::now());
            let command = match LISTS.get(list) {
                Some(list) => format!("RPUSH {list} {item}"),
                None => format!("LEASE {{b}}{item} 1"),
            };
            match ask(&mut client, &command)? {
                Reply::Integer(_) if list < LISTS.len() => self.items.push((list, item)),
                Reply::Integer(token) => self.tokens.push((token as u64, asked, Instant::now())),
                _ => sleep(Duration::from_millis(10)),
            }
            sleep(Duration::from_millis(2));
        }
        Ok(())
    }

    /// Says which promise was broken, if one was.
    pub fn check(
        &mut self,
        owner_of: impl Fn(&str) -> Result<Client>,
        has_lease: bool,
    ) -> Result<Option<String>> {
        for (list, key) in LISTS.iter().enumerate() {
            let found = show(ask(&mut owner_of(key)?, &format!("LRANGE {key} 0 -1"))?);
            let (mut all, mut lasts) = (HashSet::new(), HashMap::new());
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
            let mut acknowledged = self.items.iter().filter(|(whose, _)| *whose == list);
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
            // A later primary has higher tokens, so this takes two that write at once.
            if has_lease && Some(came) < last_asked {
                return Ok(Some(format!(
                    "a lower token was asked for after {token} had come"
                )));
            }
        }
        Ok(None)
    }
}
