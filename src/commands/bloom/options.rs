//! `BF.RESERVE` and `BF.INSERT` take options for the filter that they create.

use crate::commands::{Args, CommandError, Result};
use crate::record::BloomSettings;
use crate::resp::parse_f64;

const DEFAULT_ERROR_RATE: f64 = 0.01;
const DEFAULT_CAPACITY: usize = 100;
const DEFAULT_EXPANSION: usize = 2;

/// The options for a new Bloom filter. An option that is `None` has its default.
#[derive(Default)]
pub struct BloomOptions {
    error_rate: Option<f64>,
    capacity: Option<usize>,
    expansion: Option<usize>,
    is_nonscaling: bool,
    pub must_exist: bool,
}

impl BloomOptions {
    /// Parses `error capacity [EXPANSION n | NONSCALING]`.
    pub fn of_reserve(mut args: Args) -> Result<Self> {
        let mut options = Self {
            error_rate: Some(error_rate(&mut args)?),
            capacity: Some(capacity(&mut args)?),
            ..Self::default()
        };
        while !args.is_empty() {
            options.take_scaling(&mut args)?;
        }
        Ok(options)
    }

    /// Takes the options of `BF.INSERT`, up to and including the word `ITEMS`.
    pub fn of_insert(args: &mut Args) -> Result<Self> {
        let mut options = Self::default();
        while !args.keyword("ITEMS") {
            if options.error_rate.is_none() && args.keyword("ERROR") {
                options.error_rate = Some(error_rate(args)?);
            } else if options.capacity.is_none() && args.keyword("CAPACITY") {
                options.capacity = Some(capacity(args)?);
            } else if !options.must_exist && args.keyword("NOCREATE") {
                options.must_exist = true;
            } else {
                options.take_scaling(args)?;
            }
        }
        Ok(options)
    }

    fn take_scaling(&mut self, args: &mut Args) -> Result {
        if self.expansion.is_none() && args.keyword("EXPANSION") {
            let error = CommandError::fixed("ERR expansion must be an integer of at least 1");
            self.expansion = Some(args.at_least(1, error)?);
        } else if !self.is_nonscaling && args.keyword("NONSCALING") {
            self.is_nonscaling = true;
        } else {
            return Err(CommandError::SYNTAX);
        }
        if self.is_nonscaling && self.expansion.is_some() {
            return Err(CommandError::fixed(
                "ERR a non-scaling filter cannot expand",
            ));
        }
        Ok(())
    }

    pub fn settings(&self) -> BloomSettings {
        BloomSettings {
            error_rate: self.error_rate.unwrap_or(DEFAULT_ERROR_RATE),
            expansion: (!self.is_nonscaling)
                .then(|| self.expansion.unwrap_or(DEFAULT_EXPANSION) as u64),
        }
    }

    pub fn capacity(&self) -> u64 {
        self.capacity.unwrap_or(DEFAULT_CAPACITY) as u64
    }
}

fn error_rate(args: &mut Args) -> Result<f64> {
    let error = CommandError::fixed("ERR error rate must be a number above 0 and below 1");
    let rate = parse_f64(args.bytes()?);
    rate.filter(|rate| *rate > 0.0 && *rate < 1.0).ok_or(error)
}

fn capacity(args: &mut Args) -> Result<usize> {
    let error = CommandError::fixed("ERR capacity must be an integer of at least 1");
    args.at_least(1, error)
}
