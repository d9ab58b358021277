//! Each rule examines one crate, and returns a message for every place that breaks it.

use std::collections::BTreeSet;
use std::path::Path;

use crate::graph::Graph;
use crate::imports::imports;
use crate::tree::Tree;

/// The imports that the order of layers would allow but the design does not. A coordinator
/// stores no keys, so it must not depend on the code that serves them.
const FORBIDDEN: [(&str, &str); 3] = [
    ("coordinator", "commands"),
    ("coordinator", "shard"),
    ("coordinator", "server"),
];

/// Finds imports from a top-level module that the crate's root declares after the importer, and
/// the imports in `FORBIDDEN`.
pub fn layer_violations(tree: &Tree) -> Vec<String> {
    let layers = &tree.modules[&Vec::new()].children;
    let rank = |layer: &String| layers.iter().position(|other| other == layer);
    let mut violations = Graph::default();
    for import in imports(tree) {
        let Some(own) = import.importer.first() else {
            continue;
        };
        for layer in import
            .definer
            .first()
            .into_iter()
            .chain(&import.written_layer)
        {
            let reason = if rank(layer) > rank(own) {
                format!("which is declared after `{own}`")
            } else if FORBIDDEN.contains(&(own, layer)) {
                format!("which `{own}` must not use")
            } else {
                continue;
            };
            let file = tree.modules[import.importer].file.display().to_string();
            violations.add(file, format!("`{layer}`, {reason}"), import.name.clone());
        }
    }
    violations.describe_edges()
}

/// Finds files that import each other in a circle, and sibling folders that do.
pub fn circles(tree: &Tree) -> Vec<String> {
    let mut files = Graph::default();
    let mut folders = Graph::default();
    for import in imports(tree) {
        if import.is_name_only {
            continue;
        }
        let from = &tree.modules[import.importer].file;
        let to = &tree.modules[&import.definer].file;
        if let Some((from_folder, to_folder)) = sibling_folders(from, to) {
            let name = format!("{} (in {})", import.name, from.display());
            folders.add(from_folder, to_folder, name);
        }
        files.add(
            from.display().to_string(),
            to.display().to_string(),
            import.name,
        );
    }
    [
        files.describe_circles("files"),
        folders.describe_circles("folders"),
    ]
    .concat()
}

/// Returns the two folders at which the paths of two files part, if neither file lies directly
/// in the folder that they have in common.
fn sibling_folders(first: &Path, second: &Path) -> Option<(String, String)> {
    let common = first
        .ancestors()
        .find(|folder| second.starts_with(folder))?;
    let subfolder = |file: &Path| {
        let mut folders = file.parent()?.ancestors();
        let folder = folders.find(|folder| folder.parent() == Some(common))?;
        Some(format!("{}/", folder.display()))
    };
    subfolder(first).zip(subfolder(second))
}

/// Finds modules and non-private types that have no doc comment.
pub fn missing_docs(tree: &Tree) -> Vec<String> {
    let mut messages = BTreeSet::new();
    for (path, module) in &tree.modules {
        let file = module.file.display();
        if !module.has_doc {
            let name = path.last().map_or("crate", String::as_str);
            messages.insert(format!("{file}: module `{name}` has no `//!` comment"));
        }
        if !module.undocumented_types.is_empty() {
            let names = module.undocumented_types.join(", ");
            messages.insert(format!("{file}: no doc comment on {names}"));
        }
    }
    messages.into_iter().collect()
}
