//! The clients are plain ones: they set no option, and never wait for replicas themselves.

use std::collections::BTreeMap;
use std::io::{Error, Result};
use std::rc::Rc;

use super::deployment::{Deployment, await_recovery};
use super::executor::{
    DriftingClock, Thread, now_micros, one_in, pick, random, random_index, sleep_micros, sleep_ms,
    timeout,
};
use super::history::{Answer, Request};
use super::network::{Host, Stream};
use super::scenario::{COORDINATORS, Layout, Scenario};
use super::world::{Event, World};
use crate::config::Endpoint;
use crate::routing::{hash_slot, shard_for_slot};
use crate::tests::conversation::render_next;

/// The hash tags of all keys. Their slots are 3300 and 15495, which begin on different shards and in
/// different groups.
pub const TAGS: [&str; 2] = ["{b}", "{a}"];
pub const CLIENTS: usize = 7;
/// No lease ends by itself within a run, so the model needs no clock.
const LEASE_MS: u64 = 86_400_000;
/// Clients move on to a new counter or lease once this many writes to one have no answer. Nothing
/// tells which of those have taken effect, so the checker must try every combination.
const UNKNOWN_WRITES_MAX: usize = 3;
/// These errors say that a request has not been carried out. Any other error is a bug.
const REFUSALS: [&str; 8] = [
    "-NOREPLICAS",
    "-READONLY",
    "-MASTERDOWN",
    "-LOADING",
    "-MOVED",
    "-CLUSTERDOWN",
    "-TRYAGAIN",
    "-MISCONF",
];

/// How a client of the primary behaves.
#[derive(Clone, Copy, PartialEq)]
enum Habit {
    /// The client soon gives up, and asks a coordinator for the primary.
    Agile,
    /// The client keeps its connection until the server closes it, even to a deposed primary.
    Stubborn,
    /// The client is stubborn and only reads, so that it is never held up by a write of its own.
    StubbornReader,
}

/// One client, on a host of its own.
struct Client {
    deployment: Rc<Deployment>,
    host: Host,
}

/// Starts all clients, and returns a thread of their process.
pub fn start_clients(deployment: &Rc<Deployment>) -> Thread {
    let thread = Thread::of_new_process("clients", DriftingClock::exact());
    let client = |index| Client {
        deployment: deployment.clone(),
        host: Scenario::client_host(index),
    };
    thread.spawn(client(0).use_primary(Habit::Agile));
    thread.spawn(client(1).use_primary(Habit::Agile));
    thread.spawn(client(2).use_primary(Habit::Stubborn));
    thread.spawn(client(3).use_primary(Habit::StubbornReader));
    thread.spawn(client(4).read_replicas());
    thread.spawn(client(5).follow_feeds(true));
    thread.spawn(client(6).follow_feeds(false));
    thread
}

/// Ends each key's history with an operation that shows the key's state.
pub async fn read_all_keys(deployment: &Rc<Deployment>) -> std::result::Result<(), String> {
    let client = Client {
        deployment: deployment.clone(),
        host: Scenario::client_host(0),
    };
    for tag in TAGS {
        let read_all = async || {
            let stream = client.connect_to_primary(tag).await?;
            let keys = Vec::from_iter(client.world().history.borrow().keys.keys().cloned());
            for key in keys.iter().filter(|key| key.starts_with(tag)) {
                let request = match &key[tag.len()..] {
                    "list" => Request::Range,
                    name if name.starts_with("lease") => Request::Lease,
                    _ => Request::Get,
                };
                if client.perform(&stream, key, request, 1000).await? == Answer::Refused {
                    return Err(Error::other(format!("{request:?} of {key} is refused")));
                }
            }
            Ok(())
        };
        await_recovery(async || read_all().await.map_err(|error| error.to_string())).await?;
    }
    Ok(())
}

fn command(key: &str, request: Request) -> String {
    match request {
        Request::Get => format!("GET {key}"),
        // The padding fills segments, so that checkpoints drop log that replicas still need.
        Request::Set(value) => format!("SET {key} {value}{}", ".".repeat(pick(&[0, 0, 1500]))),
        Request::Increment => format!("INCR {key}"),
        Request::Range => format!("LRANGE {key} 0 -1"),
        Request::Append(item) => format!("RPUSH {key} {item}"),
        Request::Lease => format!("LEASE {key} {LEASE_MS}"),
        Request::Release(token) => format!("RELEASE {key} {token}"),
        Request::Delete => format!("DEL {key}"),
    }
}

fn parse_answer(reply: &str) -> Answer {
    let number = |text: &str| {
        let digits = text.trim_start_matches([' ', '"']).split(['"', '.']).next();
        digits
            .unwrap()
            .parse()
            .unwrap_or_else(|_| panic!("unexpected reply {reply}"))
    };
    match reply {
        "OK" => Answer::Ok,
        "nil" => Answer::Nil,
        _ if REFUSALS.iter().any(|refusal| reply.starts_with(refusal)) => Answer::Refused,
        _ => match reply
            .strip_prefix('[')
            .and_then(|items| items.strip_suffix(']'))
        {
            Some(items) => Answer::List(items.split_terminator(',').map(number).collect()),
            None => Answer::Number(number(reply)),
        },
    }
}

impl Client {
    fn world(&self) -> &World {
        &self.deployment.world
    }

    async fn think(&self) {
        let world = self.world();
        if now_micros() >= world.burst_until_micros.get() {
            // A burst ends the pause early.
            _ = timeout(random(50..500), world.burst.notified()).await;
        }
        sleep_micros(random(..world.scenario.latency_micros + 4000)).await;
    }

    /// Returns the group and the shard that have the tag's keys, and the address of the group's
    /// primary, as some coordinator knows them.
    fn locate(&self, tag: &str) -> Result<(usize, usize, Endpoint)> {
        let scenario = &self.world().scenario;
        let slot = hash_slot(tag.as_bytes());
        let locate = || {
            let known = self
                .deployment
                .coordinator(random_index(COORDINATORS))?
                .known();
            if scenario.layout == Layout::Group {
                let primary = known.groups.values().next()?.primary()?;
                return Some((0, shard_for_slot(slot, scenario.shards), primary.clone()));
            }
            let (owner, shard) = known.cluster.as_ref()?.map.owner(slot);
            let group = scenario
                .groups()
                .iter()
                .position(|name| *name == owner.name)?;
            Some((group, shard, owner.address.clone()))
        };
        locate().ok_or(Error::other("the coordinator knows no primary"))
    }

    /// Connects to one shard of a server, and returns the reply to a first command.
    async fn connect(
        &self,
        server: &Endpoint,
        shard: usize,
        command: &str,
    ) -> Result<(Stream, String)> {
        let address = server.for_shard(shard, self.world().scenario.shards);
        let connect = async {
            let stream = self.world().network.connect(self.host, &address).await?;
            let reply = stream.call_for_success(command).await?;
            Ok((stream, reply))
        };
        timeout(1000, connect).await?
    }

    /// A Sentinel client checks the role of the server that it was sent to. A cluster client does not.
    async fn connect_to_primary(&self, tag: &str) -> Result<Stream> {
        let (_, shard, primary) = self.locate(tag)?;
        let (stream, role) = self.connect(&primary, shard, "ROLE").await?;
        if self.world().scenario.layout == Layout::Group && !role.starts_with("[\"master\"") {
            return Err(Error::other("the server is not a primary"));
        }
        Ok(stream)
    }

    fn any_member(&self, group: usize) -> Endpoint {
        pick(&self.deployment.groups[group]).machine.host.endpoint()
    }

    /// Sends a request to a primary, and notes it in the history. After an error its outcome is unknown.
    async fn perform(
        &self,
        stream: &Stream,
        key: &str,
        request: Request,
        timeout_ms: u64,
    ) -> Result<Answer> {
        let world = self.world();
        let index = world.history.borrow_mut().begin(key, request);
        let reply = timeout(timeout_ms, stream.call(&command(key, request)))
            .await
            .flatten();
        tracing::debug!(
            "{:?} of {:?} {key} {request:?}: {:.80}",
            self.host,
            stream.peer(),
            format!("{reply:?}")
        );
        world.count_if(reply.is_err() && !request.is_read(), Event::UnknownWrite);
        let answer = parse_answer(&reply?);
        match (&answer, request) {
            (Answer::Refused, _) => world.count_if(!request.is_read(), Event::RefusedWrite),
            (Answer::Number(_), Request::Lease) => world.count(Event::LeaseToken),
            _ if request.is_read() => world.count(Event::PrimaryRead),
            _ => world.count(Event::AcknowledgedWrite),
        }
        world
            .history
            .borrow_mut()
            .finish(key, index, answer.clone());
        Ok(answer)
    }

    /// `tokens` has the token of each lease that this client holds.
    fn next_request(
        &self,
        tag: &str,
        habit: Habit,
        tokens: &mut BTreeMap<String, u64>,
    ) -> (String, Request) {
        let history = &mut *self.world().history.borrow_mut();
        let value = history.unique_value();
        let current = |name: &str| {
            let mut keys = (0..).map(|serial| format!("{tag}{name}{serial}"));
            keys.find(|key| history.unknown_writes(key) < UNKNOWN_WRITES_MAX)
                .unwrap()
        };
        let choices = if habit == Habit::StubbornReader {
            4
        } else {
            14
        };
        match random(..choices) {
            0 | 1 => (format!("{tag}list"), Request::Range),
            2 => (format!("{tag}register"), Request::Get),
            3 => (current("counter"), Request::Get),
            4..=7 => (format!("{tag}list"), Request::Append(value)),
            8..=10 => (format!("{tag}register"), Request::Set(value)),
            11 => (current("counter"), Request::Increment),
            _ => {
                let key = current("lease");
                let request = match tokens.remove(&key) {
                    Some(token) => Request::Release(token),
                    // This frees a lease whose token no client has learnt.
                    None if one_in(4) => Request::Delete,
                    None => Request::Lease,
                };
                (key, request)
            }
        }
    }

    async fn use_primary(self, habit: Habit) {
        let scenario = &self.world().scenario;
        let shares_connection = scenario.layout == Layout::Group && scenario.shards == 1;
        let mut tokens = BTreeMap::new();
        loop {
            sleep_ms(random(..150)).await;
            // With one shard in all, every client uses the same few keys.
            let tag = if shares_connection {
                TAGS[0]
            } else {
                pick(&TAGS)
            };
            let Ok(stream) = self.connect_to_primary(tag).await else {
                continue;
            };
            loop {
                let (key, request) = self.next_request(tag, habit, &mut tokens);
                let timeout_ms = if habit == Habit::Agile {
                    random(100..1000)
                } else {
                    20_000
                };
                match self.perform(&stream, &key, request, timeout_ms).await {
                    Ok(Answer::Number(token)) if request == Request::Lease => {
                        _ = tokens.insert(key, token)
                    }
                    Ok(Answer::Refused) if habit == Habit::Agile || one_in(4) => break,
                    Ok(_) if habit == Habit::Agile && one_in(15) => break,
                    Ok(_) => {}
                    Err(_) => break,
                }
                self.think().await;
            }
        }
    }

    async fn read_replicas(self) {
        loop {
            sleep_ms(random(..200)).await;
            // The client goes to another member after any failure.
            _ = self.read_replica(pick(&TAGS)).await;
        }
    }

    async fn read_replica(&self, tag: &str) -> Result<()> {
        let (group, shard, _) = self.locate(tag)?;
        let (stream, _) = self
            .connect(&self.any_member(group), shard, "READONLY")
            .await?;
        let key = format!("{tag}list");
        for _ in 0..15 {
            let reply = timeout(1500, stream.call(&command(&key, Request::Range))).await??;
            tracing::debug!("{:?} shows {key}: {reply}", stream.peer());
            let Answer::List(items) = parse_answer(&reply) else {
                break;
            };
            self.world().count(Event::ReplicaRead);
            self.world()
                .history
                .borrow_mut()
                .note_sighting(&key, items, true);
            self.think().await;
        }
        Ok(())
    }

    /// Follows the feed of one shard, from member to member, always from its last cursor.
    async fn follow_feeds(self, prefers_primary: bool) {
        let scenario = &self.world().scenario;
        let group = random_index(scenario.groups().len());
        let tag = if scenario.shards == 1 {
            TAGS[0]
        } else {
            pick(&TAGS)
        };
        let shard = shard_for_slot(hash_slot(tag.as_bytes()), scenario.shards);
        let mut position = FeedPosition::default();
        loop {
            sleep_ms(random(..300)).await;
            let member = match self.deployment.primary(group).filter(|_| prefers_primary) {
                Some(index) => self.deployment.groups[group][index].machine.host.endpoint(),
                None => self.any_member(group),
            };
            let Err(error) = self.follow_feed(&member, shard, &mut position).await;
            tracing::debug!(
                "the feed of {member} has ended at {:?}: {error}",
                position.cursor
            );
        }
    }

    async fn follow_feed(
        &self,
        member: &Endpoint,
        shard: usize,
        position: &mut FeedPosition,
    ) -> Result<std::convert::Infallible> {
        let (stream, _) = self.connect(member, shard, "READONLY").await?;
        let from = position.cursor.as_deref().unwrap_or("NOW");
        stream.send(format!("CHANGES SUBSCRIBE FROM {from} MATCH *list EFFECTS").into());
        loop {
            let bytes = timeout(2500, stream.receive()).await??;
            let mut rest = &bytes[..];
            while !rest.is_empty() {
                let message = render_next(&mut rest);
                tracing::debug!("the feed of {member} shows {message}");
                position.take(self.world(), &message)?;
            }
        }
    }
}

/// What a consumer of a change feed remembers.
#[derive(Default)]
struct FeedPosition {
    cursor: Option<String>,
    /// The last item of each list. The next one that the feed shows must follow it directly.
    last_items: BTreeMap<String, u64>,
}

impl FeedPosition {
    fn take(&mut self, world: &World, message: &str) -> Result<()> {
        let history = &mut *world.history.borrow_mut();
        let words = message
            .split(['[', ']', ',', '"', ' '])
            .filter(|word| !word.is_empty());
        match Vec::from_iter(words)[..] {
            _ if message.starts_with('-') => {
                if message.contains("no longer") {
                    *self = Self::default();
                }
                return Err(Error::other(message));
            }
            [cursor] | ["cursor", cursor] => self.cursor = Some(cursor.into()),
            ["change", cursor, _, "list", key, .., "RPUSH", _, item] => {
                let item = item.parse().unwrap();
                let previous = self.last_items.insert(key.into(), item);
                history.note_sighting(key, previous.into_iter().chain([item]).collect(), false);
                world.count(Event::FeedChange);
                self.cursor = Some(cursor.into());
            }
            ["change", cursor, _, "moved", ..] => {
                self.last_items.clear();
                self.cursor = Some(cursor.into());
            }
            ["resync", ..] => *self = Self::default(),
            ["rewound", cursor] => {
                history.retractions.push(format!(
                    "the feed went from {:?} back to {cursor}",
                    self.cursor
                ));
                *self = Self::default();
            }
            _ => panic!("unexpected message {message}"),
        }
        Ok(())
    }
}
