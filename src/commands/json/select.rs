//! The search finds the values that a path matches, and where they are. It charges each step to the
//! budget before taking it.
//!
//! The search goes depth first, which gives the order of RFC 9535, and keeps only what it finds.

use std::borrow::Cow;

use super::budget::{MATCH_COST, PathBudget, TOO_COSTLY, path_cost, string_cost, value_cost};
use super::syntax::{FilterExpr, FilterQuery, Operand, PathSegment, Selector};
use crate::commands::Result;
use crate::record::JsonStep;
use crate::store::json::{DEPTH_MAX, JsonValue};

/// The most steps of a path that are open at once. Each nested filter can start again at the root.
const STEPS_MAX: usize = 2 * DEPTH_MAX + 16;
/// What a write keeps for a match besides its path: the match, and its place or outcome.
const MATCH_BYTES: usize = 96;

/// A matched value, with the concrete path that leads to it.
pub struct PathMatch<'v> {
    pub path: Vec<JsonStep<'v>>,
    pub value: &'v JsonValue,
    /// The match's position in the order of RFC 9535.
    pub rank: usize,
}

/// Returns the matches in the order of RFC 9535. One value can be matched several times.
pub fn find<'v>(
    root: &'v JsonValue,
    segments: &[PathSegment],
    budget: &mut PathBudget,
) -> Result<Vec<&'v JsonValue>> {
    let mut values = Vec::new();
    Search::new(root, budget).follow(root, segments, &mut |search, value| {
        // The list grows by doubling.
        search.budget.take_memory(2 * size_of::<&JsonValue>())?;
        values.push(value);
        Ok(())
    })?;
    Ok(values)
}

/// Returns the matches sorted by path: a value comes right before the values inside it, and the
/// items of an array are sorted by index.
pub fn locate<'v>(
    root: &'v JsonValue,
    segments: &[PathSegment],
    budget: &mut PathBudget,
) -> Result<Vec<PathMatch<'v>>> {
    let mut matches = Vec::new();
    Search::new(root, budget).follow(root, segments, &mut |search, value| {
        search.budget.spend(path_cost(&search.path))?;
        search
            .budget
            .take_memory(MATCH_BYTES + size_of_val(&search.path[..]))?;
        matches.push(PathMatch {
            path: search.path.clone(),
            value,
            rank: matches.len(),
        });
        Ok(())
    })?;
    matches.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    Ok(matches)
}

/// Drops from sorted matches the duplicates, and the matches that lie inside another match.
pub fn outermost(mut matches: Vec<PathMatch>) -> Vec<PathMatch> {
    matches.dedup_by(|later, earlier| later.path.starts_with(&earlier.path));
    matches
}

struct Search<'v, 'b> {
    root: &'v JsonValue,
    /// The path to the current value. The queries of a filter add their own steps temporarily.
    path: Vec<JsonStep<'v>>,
    budget: &'b mut PathBudget,
}

/// A callback that receives each match.
type OnMatch<'f, 'v, 'b> = dyn FnMut(&mut Search<'v, 'b>, &'v JsonValue) -> Result + 'f;

impl<'v, 'b> Search<'v, 'b> {
    fn new(root: &'v JsonValue, budget: &'b mut PathBudget) -> Self {
        let path = Vec::new();
        Self { root, path, budget }
    }

    fn follow(
        &mut self,
        value: &'v JsonValue,
        segments: &[PathSegment],
        on_match: &mut OnMatch<'_, 'v, 'b>,
    ) -> Result {
        let Some((segment, rest)) = segments.split_first() else {
            return on_match(self, value);
        };
        self.budget.spend(segment.selectors.len())?;
        for selector in &segment.selectors {
            self.select(value, selector, rest, on_match)?;
        }
        if segment.is_descendant {
            self.budget.spend(value.child_count())?;
            for child in value
                .children()
                .filter(|(_, child)| child.child_count() > 0)
            {
                self.enter(child, segments, on_match)?;
            }
        }
        Ok(())
    }

    fn enter(
        &mut self,
        (step, child): (JsonStep<'v>, &'v JsonValue),
        segments: &[PathSegment],
        on_match: &mut OnMatch<'_, 'v, 'b>,
    ) -> Result {
        self.budget.spend(MATCH_COST)?;
        if self.path.len() == STEPS_MAX {
            return Err(TOO_COSTLY);
        }
        self.path.push(step);
        self.follow(child, segments, on_match)?;
        self.path.pop();
        Ok(())
    }

    /// Follows `rest` from each child of `value` that `selector` takes.
    fn select(
        &mut self,
        value: &'v JsonValue,
        selector: &Selector,
        rest: &[PathSegment],
        on_match: &mut OnMatch<'_, 'v, 'b>,
    ) -> Result {
        let item = |index: i64| {
            let step = JsonStep::Index(index.try_into().ok()?);
            Some((step, value.child(step)?))
        };
        let len = value.child_count() as i64;
        match (selector, value) {
            (Selector::Name(name), JsonValue::Object(members)) => {
                self.budget.spend(string_cost(name))?;
                if let Some((name, member)) = members.member(name) {
                    self.enter((JsonStep::Member(name), member), rest, on_match)?;
                }
            }
            (Selector::Index(index), JsonValue::Array(_)) => {
                if let Some(child) = item(index + if *index < 0 { len } else { 0 }) {
                    self.enter(child, rest, on_match)?;
                }
            }
            (Selector::Slice(slice), JsonValue::Array(_)) => {
                for child in slice.indexes(len).filter_map(item) {
                    self.enter(child, rest, on_match)?;
                }
            }
            (Selector::Wildcard | Selector::Filter(_), _) => {
                for child in value.children() {
                    if let Selector::Filter(test) = selector
                        && !self.passes(test, child.1)?
                    {
                        continue;
                    }
                    self.enter(child, rest, on_match)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn passes(&mut self, test: &FilterExpr, value: &'v JsonValue) -> Result<bool> {
        self.budget.spend(2)?;
        match test {
            FilterExpr::Any(tests) | FilterExpr::All(tests) => {
                let decisive = matches!(test, FilterExpr::Any(_));
                for test in tests {
                    if self.passes(test, value)? == decisive {
                        return Ok(decisive);
                    }
                }
                Ok(!decisive)
            }
            FilterExpr::Not(test) => Ok(!self.passes(test, value)?),
            FilterExpr::Exists(query) => Ok(self.count(query, value)?.0 > 0),
            FilterExpr::Compare(parts) => {
                let (left, comparison, right) = &**parts;
                let left = self.evaluate(left, value)?;
                let right = self.evaluate(right, value)?;
                for side in left.iter().chain(&right) {
                    self.budget.spend(value_cost(side))?;
                }
                Ok(comparison.holds(left.as_deref(), right.as_deref()))
            }
            FilterExpr::Regex(parts) => {
                let (operand, regex) = &**parts;
                let text = self.evaluate(operand, value)?;
                let Some((text, regex)) = text
                    .as_deref()
                    .and_then(JsonValue::as_str)
                    .zip(regex.as_ref())
                else {
                    return Ok(false);
                };
                regex.is_match(text, self.budget)
            }
        }
    }

    /// Returns the number of a query's matches, and its last match.
    fn count(
        &mut self,
        query: &FilterQuery,
        value: &'v JsonValue,
    ) -> Result<(usize, Option<&'v JsonValue>)> {
        let mut count = 0;
        let mut last = None;
        let start = if query.is_absolute { self.root } else { value };
        self.follow(start, &query.segments, &mut |_, found| {
            count += 1;
            last = Some(found);
            Ok(())
        })?;
        Ok((count, last))
    }

    fn evaluate<'o>(
        &mut self,
        operand: &'o Operand,
        value: &'v JsonValue,
    ) -> Result<Option<Cow<'o, JsonValue>>>
    where
        'v: 'o,
    {
        let number = |count: usize| Cow::Owned(JsonValue::Number(count.into()));
        Ok(match operand {
            Operand::Literal(literal) => Some(Cow::Borrowed(literal)),
            Operand::Only(query) => {
                let (count, last) = self.count(query, value)?;
                last.filter(|_| count == 1).map(Cow::Borrowed)
            }
            Operand::Count(query) => Some(number(self.count(query, value)?.0)),
            Operand::Length(operand) => match self.evaluate(operand, value)?.as_deref() {
                Some(JsonValue::String(string)) => {
                    self.budget.spend(string_cost(string))?;
                    Some(number(string.chars().count()))
                }
                Some(parent @ (JsonValue::Array(_) | JsonValue::Object(_))) => {
                    Some(number(parent.child_count()))
                }
                _ => None,
            },
        })
    }
}
