//! This table finds commands whose cost grows with a collection's size although it should not.

use std::io::{Error, Result};
use std::time::Instant;

use crate::contender::RUVIO;
use crate::lines::{call, count, pipeline, repeat};
use crate::report::median;
use crate::support::client::{Client, Reply};
use crate::support::server::Server;

pub const NAME: &str = "cost";
const FAMILIES: &str = include_str!("cost.txt");
const SIZES: [f64; 2] = [1e5, 1e6];
/// The largest accepted ratio of costs. Linear cost gives nearly 10, and cache misses up to 2.
const RATIO_MAX: f64 = 3.0;
const ATTEMPTS: usize = 3;
const BATCHES_PER_ROUND: usize = 3;
/// A batch grows until it takes this long, or has a call for every `ELEMENTS_PER_CALL` elements.
const BATCH_SECONDS: f64 = 0.004;
const ELEMENTS_PER_CALL: usize = 200;
/// The stride is a prime, so that its multiples visit every element before any of them again.
const STRIDE: usize = 2_654_435_761;

#[derive(Clone, Copy)]
enum Mode {
    Alone,
    Transaction,
    Script,
}

const MODES: [(Mode, &str); 3] = [
    (Mode::Alone, "Alone"),
    (Mode::Transaction, "In `MULTI`"),
    (Mode::Script, "In a script"),
];

#[derive(Default)]
struct Family {
    name: &'static str,
    /// The commands that fill the server. The flag is set if one runs for every element.
    fill: Vec<(bool, &'static str)>,
    size: &'static str,
    commands: Vec<&'static str>,
}

/// A cost is the seconds per call at each of the two sizes.
#[derive(Clone, Copy)]
struct Cost([f64; 2]);

impl Cost {
    fn ratio(self) -> f64 {
        self.0[1] / self.0[0]
    }
}

pub fn print_table(rounds: usize, scale: f64) -> Result<()> {
    let sizes @ [small, large] = SIZES.map(|size| (size * scale).round() as usize);
    let modes = MODES.map(|(_, name)| name).join(" | ");
    println!("\n| Worst time at {large} elements, against {small} | Commands | {modes} |");
    println!("|---|--:|---|---|---|");
    let mut suspects = Vec::new();
    for family in families() {
        let costs = measure_family(&family, sizes, rounds)
            .map_err(|error| Error::other(format!("{NAME}, {}: {error}", family.name)))?;
        let worst = (0..MODES.len()).map(|mode| {
            let ratios = costs.iter().map(|costs| costs[mode].ratio());
            let worst = ratios
                .zip(&family.commands)
                .max_by(|a, b| a.0.total_cmp(&b.0));
            let (ratio, command) = worst.expect("a family has commands");
            format!("{ratio:.1}× `{command}`")
        });
        let worst = Vec::from_iter(worst).join(" | ");
        println!("| {} | {} | {worst} |", family.name, costs.len());
        for (command, costs) in family.commands.iter().zip(costs) {
            if costs.iter().any(|cost| cost.ratio() > RATIO_MAX) {
                let figures = costs.iter().zip(MODES).map(|(cost, (_, mode))| {
                    let ratio = cost.ratio();
                    let [from, to] = cost.0.map(|time| time * 1e6);
                    format!("{mode} {ratio:.1}× ({from:.1} to {to:.1} µs).")
                });
                let figures = Vec::from_iter(figures).join(" ");
                suspects.push(format!("- {}, `{command}`: {figures}", family.name));
            }
        }
    }
    if suspects.is_empty() {
        println!("\nNo command is above {RATIO_MAX}×.")
    } else {
        println!("\nAbove {RATIO_MAX}×:\n\n{}", suspects.join("\n"))
    }
    Ok(())
}

fn families() -> Vec<Family> {
    let mut families = Vec::<Family>::new();
    let is_data = |line: &&str| !line.is_empty() && !line.starts_with('#');
    for line in FAMILIES.lines().filter(is_data) {
        if let Some(name) = line.strip_prefix("= ") {
            families.push(Family {
                name,
                ..Family::default()
            });
            continue;
        }
        let (family, earlier) = families.split_last_mut().expect("a heading comes first");
        match line.split_once(": ") {
            Some(("once", command)) => family.fill.push((false, command)),
            Some(("each", command)) => family.fill.push((true, command)),
            Some(("size", command)) => family.size = command,
            Some(("also", name)) => {
                let other = earlier.iter().find(|other| other.name == name);
                family
                    .commands
                    .extend(&other.expect("it names an earlier heading").commands);
            }
            _ => family.commands.push(line),
        }
    }
    families.retain(|family| !family.fill.is_empty());
    families
}

/// Returns each command's cost in each mode.
fn measure_family(family: &Family, sizes: [usize; 2], rounds: usize) -> Result<Vec<Vec<Cost>>> {
    let mut subjects = [
        Subject::start(family, sizes[0])?,
        Subject::start(family, sizes[1])?,
    ];
    let costs = family.commands.iter().map(|command| {
        let costs = MODES
            .iter()
            .map(|&(mode, _)| measure_until_clear(&mut subjects, command, mode, rounds))
            .collect::<Result<_>>()?;
        for subject in &mut subjects {
            let size = count(&mut subject.client, family.size)?;
            if !(subject.size / 2..subject.size * 2).contains(&size) {
                let text = format!("{command} left {size} of {} elements", subject.size);
                return Err(Error::other(text));
            }
        }
        Ok(costs)
    });
    costs.collect()
}

/// Measures again while the ratio is too high. Noise seldom repeats, and linear cost always does.
fn measure_until_clear(
    subjects: &mut [Subject; 2],
    command: &str,
    mode: Mode,
    rounds: usize,
) -> Result<Cost> {
    let mut cost = measure(subjects, command, mode, rounds)?;
    for _ in 1..ATTEMPTS {
        if cost.ratio() > RATIO_MAX {
            cost = measure(subjects, command, mode, rounds)?;
        }
    }
    Ok(cost)
}

fn measure(subjects: &mut [Subject; 2], command: &str, mode: Mode, rounds: usize) -> Result<Cost> {
    let [small, large] = subjects;
    let mut calls = 1;
    let calls_max = small.size.div_ceil(ELEMENTS_PER_CALL);
    // The first call is not timed, since it may make a buffer grow.
    large.time(command, mode, 1)?;
    while calls < calls_max && large.time(command, mode, calls)? < BATCH_SECONDS {
        calls = calls_max.min(calls * 3);
    }
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..rounds * BATCHES_PER_ROUND {
        for (subject, times) in subjects.iter_mut().zip(&mut times) {
            times.push(subject.time(command, mode, calls)? / calls as f64);
        }
    }
    Ok(Cost(times.map(median)))
}

/// A subject is a server that holds one family's data at one size.
struct Subject {
    client: Client,
    size: usize,
    calls: usize,
    /// The prefix that makes a command run inside a script.
    script: String,
    _server: Server,
}

impl Subject {
    fn start(family: &Family, size: usize) -> Result<Self> {
        let flags = "--address 127.0.0.1:0 --durability memory --max-value-bytes 512mb --script-undeclared-keys yes";
        let server = Server::start(RUVIO, flags.split(' '))?;
        let mut client = server.connect()?;
        for &(is_for_each, command) in &family.fill {
            let command = command.replace("{last}", &(size - 1).to_string());
            let numbers = 0..if is_for_each { size } else { 1 };
            repeat(&mut client, numbers, |number| {
                command.replace("{i}", &number.to_string())
            })?;
        }
        let sha = call(&mut client, "SCRIPT LOAD 'return redis.call(unpack(ARGV))'")?;
        Ok(Self {
            client,
            size,
            calls: 0,
            script: format!("EVALSHA {} 0", sha.text().unwrap_or_default()),
            _server: server,
        })
    }

    /// Returns the seconds that a pipeline of calls takes. Each call has its own transaction or
    /// script, so that a cost that arises once per transaction or script shows too.
    fn time(&mut self, command: &str, mode: Mode, calls: usize) -> Result<f64> {
        let mut lines = Vec::new();
        for _ in 0..calls {
            self.calls += 1;
            let commands = command
                .replace("{i}", &(self.calls * STRIDE % self.size).to_string())
                .replace("{new}", &(self.size + self.calls).to_string())
                .replace("{last}", &(self.size - 1).to_string());
            for line in commands.split("; ") {
                match mode {
                    Mode::Alone => lines.push(line.into()),
                    Mode::Transaction => lines.extend(["MULTI", line, "EXEC"].map(String::from)),
                    Mode::Script => lines.push(format!("{} {line}", self.script)),
                }
            }
        }
        let start = Instant::now();
        let replies = pipeline(&mut self.client, &lines)?;
        let seconds = start.elapsed().as_secs_f64();
        // A command that finds nothing is quick for the wrong reason.
        if replies.iter().any(is_nothing) {
            Err(Error::other(format!("{command} found nothing")))
        } else {
            Ok(seconds)
        }
    }
}

fn is_nothing(reply: &Reply) -> bool {
    match reply {
        Reply::Array(items) => items.iter().all(is_nothing),
        reply => *reply == Reply::Null,
    }
}
