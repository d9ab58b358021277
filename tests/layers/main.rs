//! These tests read the source of `ruvio` and `wal-tools`, and enforce its architecture:
//!
//! - A top-level module of `ruvio` imports only the modules declared before it in `src/lib.rs`.
//! - No files import each other in a circle, and no sibling folders do.
//! - Every module and every non-private type has a doc comment.
//!
//! An import is a `use` line or a path in the code. An import through a re-export counts as an
//! import of the file that defines the name. `mod` and `pub use` lines are part of no circle, and
//! `#[cfg(test)]` code is exempt from all three rules.
//!
//! The usual circle is a `mod.rs` that uses its children and also defines a type that they
//! import. To break it, move the type to a file of its own.

mod controls;
mod graph;
mod imports;
mod rules;
mod tree;

use std::path::Path;

use tree::Tree;

const LAYERED_CRATE: &str = "src/lib.rs";

/// The root file of each crate to check.
const CRATES: [&str; 4] = [
    LAYERED_CRATE,
    "src/main.rs",
    "wal-tools/src/lib.rs",
    "wal-tools/src/cli/main.rs",
];

fn read(file: &Path) -> Option<String> {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).ok()
}

fn check_every_crate(rule: fn(&Tree) -> Vec<String>) {
    let findings = CRATES.map(|root| rule(&Tree::parse(Path::new(root), &read)));
    assert_no_findings(&findings.concat());
}

fn assert_no_findings(findings: &[String]) {
    assert!(findings.is_empty(), "\n{}\n", findings.join("\n"));
}

#[test]
fn modules_import_only_earlier_layers() {
    let tree = Tree::parse(Path::new(LAYERED_CRATE), &read);
    assert_no_findings(&rules::layer_violations(&tree));
}

#[test]
fn no_files_or_folders_import_each_other_in_a_circle() {
    check_every_crate(rules::circles);
}

#[test]
fn modules_and_public_types_have_doc_comments() {
    check_every_crate(rules::missing_docs);
}
