//! A directed graph of files or folders, which finds and describes its circles.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// How many of the names on one edge a message lists.
const NAMES_SHOWN: usize = 8;

/// The graph maps each importer to what it imports from, and that to the imported names.
#[derive(Default)]
pub struct Graph {
    edges: BTreeMap<String, BTreeMap<String, BTreeSet<String>>>,
}

impl Graph {
    /// Records that `from` imports `name` from `to`. An edge from a node to itself is dropped.
    pub fn add(&mut self, from: String, to: String, name: String) {
        if from != to {
            let targets = self.edges.entry(from).or_default();
            targets.entry(to).or_default().insert(name);
        }
    }

    /// Describes each edge in one line.
    pub fn describe_edges(&self) -> Vec<String> {
        let edges = self.edges.iter();
        edges
            .flat_map(|(from, targets)| targets.keys().map(|to| self.describe_edge(from, to)))
            .collect()
    }

    /// Describes each group of nodes that all reach each other (a strongly connected component):
    /// its members, and then its shortest circles. A circle is shown if it has a member that no
    /// earlier circle has, so every member appears in one.
    pub fn describe_circles(&self, kind: &str) -> Vec<String> {
        let routes: BTreeMap<&str, _> = self
            .edges
            .keys()
            .map(|node| (node.as_str(), self.routes_from(node)))
            .collect();
        let reaches = |from, to| routes.get(from).is_some_and(|found| found.contains_key(to));
        let group_of = |node| -> Vec<&str> {
            let nodes = routes.keys().copied();
            nodes
                .filter(|other| reaches(node, *other) && reaches(*other, node))
                .collect()
        };
        let mut groups: BTreeSet<Vec<&str>> = routes.keys().copied().map(group_of).collect();
        groups.retain(|group| !group.is_empty());

        let mut messages = Vec::new();
        for group in groups {
            let members = group.join(", ");
            let mut message = format!("{} {kind} form a circle: {members}", group.len());
            let mut circles: Vec<_> = group.iter().map(|node| &routes[node][node]).collect();
            circles.sort_by_key(|circle| circle.len());
            let mut shown: BTreeSet<&str> = BTreeSet::new();
            for circle in circles {
                if circle.iter().all(|node| shown.contains(node)) {
                    continue;
                }
                shown.extend(circle);
                for (index, edge) in circle.windows(2).enumerate() {
                    message += if index == 0 { "\n  - " } else { "\n    " };
                    message += &self.describe_edge(edge[0], edge[1]);
                }
            }
            messages.push(message);
        }
        messages
    }

    /// Returns a shortest route of at least one edge to each node that `start` reaches.
    fn routes_from<'a>(&'a self, start: &'a str) -> BTreeMap<&'a str, Vec<&'a str>> {
        let mut routes = BTreeMap::new();
        let mut queue = VecDeque::from([(start, vec![start])]);
        while let Some((node, route)) = queue.pop_front() {
            for next in self.edges.get(node).into_iter().flat_map(BTreeMap::keys) {
                routes.entry(next.as_str()).or_insert_with(|| {
                    let longer = [route.as_slice(), &[next.as_str()]].concat();
                    queue.push_back((next, longer.clone()));
                    longer
                });
            }
        }
        routes
    }

    fn describe_edge(&self, from: &str, to: &str) -> String {
        let names = &self.edges[from][to];
        let mut shown: Vec<&str> = names.iter().take(NAMES_SHOWN).map(String::as_str).collect();
        if names.len() > NAMES_SHOWN {
            shown.push("...");
        }
        format!("{from} imports {} from {to}", shown.join(", "))
    }
}
