//! Finds the values that a path matches, and where they are, paying for each step before taking it.

use serde_json::Value;
use serde_json_path::PathElement;

use super::budget::{Budget, MATCH_COST, path_cost, string_cost, value_cost};
use super::path::{Segment, Selection, Selector, compile};
use super::scanner::PARSE_COST;
use crate::commands::Result;
use crate::record::{JsonStep, json_path};

/// A value that the search has reached. Matches share the way to them.
struct Node<'v> {
    value: &'v Value,
    parent: usize,
    step: JsonStep<'v>,
}

/// A position in the list of nodes.
const ROOT: usize = 0;

/// In the order of RFC 9535. One value can be matched several times.
pub struct Matches<'v> {
    nodes: Vec<Node<'v>>,
    found: Vec<usize>,
}

pub struct Match<'v> {
    pub path: Vec<JsonStep<'v>>,
    pub value: &'v Value,
    /// Its place among the matches.
    pub rank: usize,
}

impl<'v> Matches<'v> {
    pub fn find(root: &'v Value, segments: &[Segment], budget: &mut Budget) -> Result<Self> {
        let mut nodes = Vec::with_capacity(segments.len() + 1);
        nodes.push(Node {
            value: root,
            parent: ROOT,
            step: JsonStep::Index(0),
        });
        let mut search = Search { nodes, budget };
        let found = search.run(ROOT, segments)?;
        let nodes = search.nodes;
        Ok(Self { nodes, found })
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &'v Value> {
        self.found.iter().map(|node| self.nodes[*node].value)
    }

    /// By path: a value comes right before those inside it, and items by index.
    pub fn sorted(self, budget: &mut Budget) -> Result<Vec<Match<'v>>> {
        let mut matches = Vec::new();
        for (rank, &node) in self.found.iter().enumerate() {
            let (path, value) = (path_to(&self.nodes, node), self.nodes[node].value);
            budget.spend(path_cost(&path))?;
            matches.push(Match { path, value, rank });
        }
        matches.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(matches)
    }
}

/// Drops the repeats from sorted matches, and those that lie inside another.
pub fn outermost(mut matches: Vec<Match>) -> Vec<Match> {
    matches.dedup_by(|later, earlier| later.path.starts_with(&earlier.path));
    matches
}

fn path_to<'v>(nodes: &[Node<'v>], mut node: usize) -> Vec<JsonStep<'v>> {
    let mut path = Vec::new();
    while node != ROOT {
        path.push(nodes[node].step);
        node = nodes[node].parent;
    }
    path.reverse();
    path
}

fn children(value: &Value) -> impl Iterator<Item = (JsonStep<'_>, &Value)> {
    let items = (0..)
        .map(JsonStep::Index)
        .zip(value.as_array().into_iter().flatten());
    let members = value.as_object().into_iter().flatten();
    items.chain(members.map(|(name, member)| (JsonStep::Member(name), member)))
}

pub fn child_count(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.len(),
        Value::Object(members) => members.len(),
        _ => 0,
    }
}

struct Search<'v, 'b> {
    nodes: Vec<Node<'v>>,
    budget: &'b mut Budget,
}

impl<'v> Search<'v, '_> {
    fn run(&mut self, start: usize, segments: &[Segment]) -> Result<Vec<usize>> {
        self.budget.spend(1 + segments.len())?;
        let (mut current, mut next) = (vec![start], Vec::new());
        for segment in segments {
            for node in current.drain(..) {
                self.visit(node, segment, &mut next)?;
            }
            std::mem::swap(&mut current, &mut next);
        }
        Ok(current)
    }

    fn add(&mut self, parent: usize, (step, value): (JsonStep<'v>, &'v Value)) -> Result<usize> {
        self.budget.spend(MATCH_COST)?;
        self.nodes.push(Node {
            value,
            parent,
            step,
        });
        Ok(self.nodes.len() - 1)
    }

    fn visit(&mut self, node: usize, segment: &Segment, found: &mut Vec<usize>) -> Result {
        let value = self.nodes[node].value;
        let selectors = match &segment.selector {
            Selector::Other(selection) => 1 + selection.commas,
            _ => 1,
        };
        self.budget.spend(selectors)?;
        match (&segment.selector, value) {
            (Selector::Name(name), Value::Object(members)) => {
                self.budget.spend(string_cost(name))?;
                if let Some((name, member)) = members.get_key_value(name) {
                    found.push(self.add(node, (JsonStep::Member(name), member))?);
                }
            }
            (Selector::Index(index), Value::Array(items)) => {
                let index = index + if *index < 0 { items.len() as i64 } else { 0 };
                if let Some(item) = usize::try_from(index).ok().and_then(|at| items.get(at)) {
                    found.push(self.add(node, (JsonStep::Index(index as u64), item))?);
                }
            }
            (Selector::Wildcard, _) => {
                for child in children(value) {
                    found.push(self.add(node, child)?);
                }
            }
            (Selector::Other(selection), _) if child_count(value) > 0 => {
                self.delegate(node, selection, found)?;
            }
            _ => {}
        }
        if segment.is_descendant {
            self.budget.spend_each(child_count(value), selectors)?;
            for child in children(value).filter(|(_, child)| child_count(child) > 0) {
                let child = self.add(node, child)?;
                self.visit(child, segment, found)?;
            }
        }
        Ok(())
    }

    /// Lets the JSONPath crate select among the children of `node`.
    fn delegate(&mut self, node: usize, selection: &Selection, found: &mut Vec<usize>) -> Result {
        let value = self.nodes[node].value;
        self.budget.spend(selection.text.len())?;
        if selection.has_filter {
            self.pay_for_filter(node, selection)?;
        }
        let most = selection.scans.saturating_mul(child_count(value));
        let selected = if selection.needs_root {
            // The crate takes `$` to be where it starts, so it has to go the whole way.
            let path = path_to(&self.nodes, node);
            let start = json_path(&path);
            self.budget
                .spend(start.len() * PARSE_COST + selection.parse_cost)?;
            self.budget.require(most, MATCH_COST + path.len())?;
            let selected = compile(&start, &selection.text)?.query_located(self.nodes[ROOT].value);
            self.budget.spend_each(selected.len(), path.len())?;
            selected
        } else {
            self.budget.require(most, MATCH_COST)?;
            selection.query.query_located(value)
        };
        for child in selected {
            let step = match *child.location().last().expect("it is a child") {
                PathElement::Name(name) => JsonStep::Member(name),
                PathElement::Index(index) => JsonStep::Index(index as u64),
            };
            found.push(self.add(node, (step, child.node()))?);
        }
        Ok(())
    }

    /// Runs the filter's queries here first, where they can be stopped, to learn what they cost.
    fn pay_for_filter(&mut self, node: usize, selection: &Selection) -> Result {
        let (value, regex) = (self.nodes[node].value, selection.regex_cost);
        let (count, mark) = (child_count(value), self.nodes.len());
        self.budget.spend_each(count, selection.text.len())?;
        self.budget.spend_each(count, regex.per_value)?;
        // What a regular expression searches can be a literal too.
        self.budget.spend_each(
            count.saturating_mul(selection.text.len() / 16),
            regex.per_byte,
        )?;
        for operand in &selection.operands {
            let try_from = |search: &mut Self, start| {
                for result in search.run(start, &operand.segments)? {
                    let result = search.nodes[result].value;
                    search.budget.spend(value_cost(result))?;
                    search
                        .budget
                        .spend_each(result.as_str().map_or(0, str::len), regex.per_byte)?;
                }
                search.nodes.truncate(mark);
                Result::Ok(())
            };
            if operand.is_absolute {
                let before = self.budget.left();
                try_from(self, ROOT)?;
                self.budget.spend_each(count, before - self.budget.left())?;
            } else {
                for (step, value) in children(value) {
                    self.nodes.push(Node {
                        value,
                        parent: node,
                        step,
                    });
                    try_from(self, mark)?;
                }
            }
        }
        Ok(())
    }
}
