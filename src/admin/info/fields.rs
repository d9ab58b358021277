//! Each field of `INFO` comes with the rule by which the server port merges the shards' values.

use std::collections::HashMap;
use std::fmt::{self, Display};

use crate::resp::{Reply, ReplyReader};

/// How the values of several shards become one.
#[derive(Clone, Copy)]
pub enum Rule {
    /// The value is the same on all shards that have it.
    First,
    Sum,
    Least,
    Greatest,
    /// The value is a state, and any other state wins over `ok`, `ready` and `up`.
    Worst,
}

impl Rule {
    const ALL: [Self; 5] = [
        Self::First,
        Self::Sum,
        Self::Least,
        Self::Greatest,
        Self::Worst,
    ];

    fn merge(self, merged: &mut String, other: &str) {
        let number = |text: &str| text.parse::<i128>().expect("the rule is for numbers");
        *merged = match self {
            Self::Sum => (number(merged) + number(other)).to_string(),
            Self::Least => number(merged).min(number(other)).to_string(),
            Self::Greatest => number(merged).max(number(other)).to_string(),
            Self::Worst if ["ok", "ready", "up"].contains(&merged.as_str()) => other.into(),
            Self::First | Self::Worst => return,
        };
    }
}

/// A part of a line's value, which is printed as `label=value` unless its label is empty.
pub type Part<'p> = (&'p str, Rule, &'p dyn Display);

struct Line {
    section: String,
    name: String,
    /// What a line of a numbered list is about, such as a replica. It is empty for other lines.
    subject: String,
    parts: Vec<(String, Rule, String)>,
}

impl Line {
    fn is_same_field(&self, other: &Self) -> bool {
        self.name == other.name && self.subject == other.subject && self.section == other.section
    }
}

/// The fields of some sections, in the order in which they are printed.
#[derive(Default)]
pub struct Fields {
    section: &'static str,
    lines: Vec<Line>,
}

impl Fields {
    pub fn begin_section(&mut self, name: &'static str) {
        self.section = name;
    }

    /// Adds a field that all shards agree on.
    pub fn add(&mut self, name: &str, value: impl Display) {
        self.merged(name, Rule::First, value);
    }

    pub fn sum(&mut self, name: &str, value: impl Display) {
        self.merged(name, Rule::Sum, value);
    }

    pub fn merged(&mut self, name: &str, rule: Rule, value: impl Display) {
        self.with_parts(name, "", &[("", rule, &value)]);
    }

    /// Adds a field of several parts. With a `subject`, the name is followed by a running number.
    pub fn with_parts(&mut self, name: &str, subject: &str, parts: &[Part]) {
        let own = |&(label, rule, value): &Part| {
            let value = value.to_string().replace(char::is_control, " ");
            (label.into(), rule, value)
        };
        self.lines.push(Line {
            section: self.section.into(),
            name: name.into(),
            subject: subject.into(),
            parts: parts.iter().map(own).collect(),
        });
    }

    /// Writes the fields as `merge` reads them.
    pub fn write_for_merging(&self, out: &mut Reply) {
        out.array(self.lines.len());
        for line in &self.lines {
            out.array(3 + 3 * line.parts.len());
            for text in [&line.section, &line.name, &line.subject] {
                out.bulk(text);
            }
            for (label, rule, value) in &line.parts {
                out.bulk(label);
                out.count(*rule as usize);
                out.bulk(value);
            }
        }
    }

    /// Adds another shard's fields. One that is new here follows the field that it follows there.
    pub fn merge(&mut self, mut reader: ReplyReader) {
        let mut next = 0;
        for _ in 0..reader.count() {
            let part_count = reader.count() / 3 - 1;
            let mut line = Line {
                section: reader.text().into(),
                name: reader.text().into(),
                subject: reader.text().into(),
                parts: Vec::new(),
            };
            for _ in 0..part_count {
                let label = reader.text().into();
                let rule = Rule::ALL[reader.count() as usize];
                line.parts.push((label, rule, reader.text().into()));
            }
            // The line is nearly always the next one, so the search begins there.
            let mut order = (next..self.lines.len()).chain(0..next);
            let Some(index) = order.find(|index| self.lines[*index].is_same_field(&line)) else {
                self.lines.insert(next, line);
                next += 1;
                continue;
            };
            let pairs = self.lines[index].parts.iter_mut().zip(&line.parts);
            for ((_, rule, merged), (_, _, other)) in pairs {
                rule.merge(merged, other);
            }
            next = index + 1;
        }
    }
}

impl Display for Fields {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let sections = self.lines.chunk_by(|a, b| a.section == b.section);
        for (index, section) in sections.enumerate() {
            let gap = if index > 0 { "\r\n" } else { "" };
            write!(out, "{gap}# {}\r\n", section[0].section)?;
            let mut numbers = HashMap::<&str, usize>::new();
            for line in section {
                out.write_str(&line.name)?;
                if !line.subject.is_empty() {
                    let number = numbers.entry(&line.name).or_default();
                    write!(out, "{number}")?;
                    *number += 1;
                }
                for (index, (label, _, value)) in line.parts.iter().enumerate() {
                    let separator = if index > 0 { "," } else { ":" };
                    let equals = if label.is_empty() { "" } else { "=" };
                    write!(out, "{separator}{label}{equals}{value}")?;
                }
                out.write_str("\r\n")?;
            }
        }
        Ok(())
    }
}
