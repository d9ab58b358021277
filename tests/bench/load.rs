//! This load generator runs `redis-benchmark`.

use std::fmt;
use std::io::{Error, Result};
use std::net::SocketAddr;
use std::process::Command;

use crate::rows::{SET, VALUE_BYTES};

pub const PROGRAM: &str = "redis-benchmark";

/// This load fills a log quickly.
pub const SETS: Load = Load {
    command: SET,
    clients: 50,
    pipeline: 16,
};

/// A load is one command, sent by a number of clients at one pipeline depth.
pub struct Load {
    /// `{value}` stands for a value, and each `__rand_int__` for twelve random digits.
    pub command: &'static str,
    pub clients: usize,
    pub pipeline: usize,
}

/// A run of `redis-benchmark` reports these figures.
pub struct Run {
    /// Requests a second.
    pub rate: f64,
    pub longest_ms: f64,
}

pub fn with_value(command: &str) -> String {
    command.replace("{value}", &"x".repeat(VALUE_BYTES))
}

impl Load {
    /// Returns the requests per second in a run of about `seconds`.
    pub fn rate(&self, address: SocketAddr, random_keys: usize, seconds: f64) -> Result<f64> {
        let requests = self.requests_for(address, random_keys, seconds)?;
        Ok(self.run(address, random_keys, requests)?.rate)
    }

    /// Returns how many requests take about `seconds`, since `redis-benchmark` takes a count and
    /// not a time. Ever longer trials find the number, and also warm the server up.
    pub fn requests_for(&self, address: SocketAddr, keys: usize, seconds: f64) -> Result<usize> {
        let wave = self.clients * self.pipeline;
        let mut requests = 4 * wave;
        loop {
            let rate = self.run(address, keys, requests)?.rate;
            // The program gives a rate of 0 for a run of under a millisecond.
            if rate > 0.0 && requests as f64 / rate >= seconds / 10.0 {
                return Ok(((rate * seconds) as usize).max(1).next_multiple_of(wave));
            }
            requests *= 3;
        }
    }

    pub fn run(&self, address: SocketAddr, random_keys: usize, requests: usize) -> Result<Run> {
        let Self {
            command,
            clients,
            pipeline,
        } = self;
        let host = address.ip();
        let port = address.port();
        let command = with_value(command);
        let args = format!(
            "--csv -h {host} -p {port} -c {clients} -P {pipeline} -r {random_keys} -n {requests} {command}"
        );
        let output = Command::new(PROGRAM).args(args.split(' ')).output()?;
        let csv = String::from_utf8_lossy(&output.stdout);
        // An error reply makes the program fail, so refused commands never count as served.
        let run = parse(&csv).filter(|_| output.status.success());
        run.ok_or_else(|| {
            let errors = String::from_utf8_lossy(&output.stderr);
            Error::other(format!(
                "{PROGRAM} {args}: {}\n{csv}{errors}",
                output.status
            ))
        })
    }
}

/// The last line reads `"command","requests per second",...,"longest latency in ms"`.
fn parse(csv: &str) -> Option<Run> {
    let mut fields = csv.lines().last()?.split('"');
    Some(Run {
        rate: fields.nth(3)?.parse().ok()?,
        longest_ms: fields.nth_back(1)?.parse().ok()?,
    })
}

impl fmt::Display for Load {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let name = self.command.split(' ').next().unwrap_or_default();
        write!(out, "{name} c{} p{}", self.clients, self.pipeline)
    }
}
