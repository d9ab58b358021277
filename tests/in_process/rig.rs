//! A shard with its clock.

use crate::clock::TestClock;
use crate::config::Config;
use crate::resp::Request;
use crate::shard::{Session, Shard};

pub struct Rig {
    pub shard: Shard,
    pub clock: TestClock,
}

impl Rig {
    pub fn new(config: Config) -> Self {
        let clock = TestClock::new();
        Self {
            shard: Shard::new(config, Box::new(clock.clone()), 1),
            clock,
        }
    }

    pub fn connect(&mut self) -> Session {
        self.shard.open_session(
            ([127, 0, 0, 1], 50_000).into(),
            ([127, 0, 0, 1], 6379).into(),
        )
    }

    pub fn call(&mut self, session: &mut Session, request: Request) -> Vec<u8> {
        self.shard.read_clock();
        self.shard.execute(session, request);
        let reply = session.reply.bytes().to_vec();
        session.reply.clear();
        reply
    }

    pub fn refuse_writes(&mut self, refuse: bool) {
        self.shard.refuse_writes(refuse);
    }

    pub fn check_replay(&mut self) {}
}
