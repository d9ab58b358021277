//! These tests step change feeds by hand on a real shard.

#[cfg(test)]
mod consumers;
#[cfg(test)]
mod crashes;
#[cfg(test)]
mod cursors;
#[cfg(test)]
mod events;

use std::ops::Range;

#[cfg(test)]
use super::conversation::converse;
use super::conversation::{render_next, words};
use super::rig::{Rig, config};
use crate::changes::ChangeFeed;
use crate::clock::Clock;
use crate::config::{Config, Durability};
use crate::shard::{ChangeFeedState, Session};

/// The generation of a directory that is created at the test clock's start. Messages show it as
/// `G`.
const GENERATION: &str = "1800000000000";

pub fn rig_keeping(retain_bytes: u64, pinned_bytes_max: u64) -> Rig {
    Rig::new(Config {
        wal_segment_bytes: 4096,
        cdc_retain_bytes: retain_bytes,
        cdc_max_pinned_bytes: pinned_bytes_max,
        ..config(Durability::Always)
    })
}

pub fn always() -> Rig {
    Rig::new(config(Durability::Always))
}

pub fn ask(rig: &mut Rig, command: &str) -> String {
    let command = command.replace("G:", &format!("{GENERATION}:"));
    rig.ask(&command).replace(GENERATION, "G")
}

/// Writes one record for each number, with a checkpoint after every fifty.
pub fn write(rig: &mut Rig, numbers: Range<u32>) {
    for number in numbers {
        assert_eq!(rig.ask(&format!("SET key:{} {number}", number % 5)), "OK");
        if number % 50 == 49 {
            assert_eq!(rig.ask("SAVE"), "OK");
        }
    }
}

struct Subscriber {
    session: Session,
    feed: ChangeFeed,
}

impl Subscriber {
    fn new(rig: &mut Rig, options: &str) -> Self {
        let session = rig.connect();
        Self::on(rig, session, options)
    }

    fn on(rig: &mut Rig, mut session: Session, options: &str) -> Self {
        let options = options.replace("G:", &format!("{GENERATION}:"));
        let reply = rig.call(
            &mut session,
            words(&format!("CHANGES SUBSCRIBE {options}")).borrow(),
        );
        let state = std::mem::replace(&mut session.client.change_feed, ChangeFeedState::Active);
        let ChangeFeedState::Requested(subscription) = state else {
            panic!("{}", reply.escape_ascii());
        };
        let feed = ChangeFeed::new(
            rig.shard.log().data_dir().unwrap().clone(),
            0,
            *subscription,
        );
        Self { session, feed }
    }

    /// Steps the feed once, and returns its messages without quotes.
    fn step(&mut self, rig: &Rig) -> Vec<String> {
        let out = &mut self.session.reply;
        self.feed
            .step(rig.shard.log().synced_sequence(), rig.clock.now_ms(), out);
        self.take_messages()
    }

    fn take_messages(&mut self) -> Vec<String> {
        let mut bytes = self.session.reply.bytes();
        let mut messages = Vec::new();
        while !bytes.is_empty() {
            messages.push(
                render_next(&mut bytes)
                    .replace('"', "")
                    .replace(GENERATION, "G"),
            );
        }
        self.session.reply.clear();
        messages
    }

    fn drain(&mut self, rig: &Rig) -> Vec<String> {
        let mut messages = Vec::new();
        while self.feed.has_work(rig.shard.log().synced_sequence()) && !self.feed.has_ended() {
            messages.extend(self.step(rig));
        }
        messages
    }
}

/// Subscribes, and returns the reply followed by every message that the feed has to send.
pub fn feed(rig: &mut Rig, options: &str) -> Vec<String> {
    Subscriber::new(rig, options).drain(rig)
}

/// Returns the values of the changes that `write` made.
pub fn values(messages: &[String]) -> Vec<u32> {
    let changes = messages
        .iter()
        .filter(|message| message.starts_with("[change"));
    let value = |message: &String| {
        message
            .trim_end_matches(']')
            .rsplit(' ')
            .next()
            .unwrap()
            .parse()
            .unwrap()
    };
    changes.map(value).collect()
}
