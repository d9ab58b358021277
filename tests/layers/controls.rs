//! These negative controls show, on small made-up crates, that each rule catches what it should.

use std::path::Path;

use crate::rules::{circles, layer_violations, missing_docs};
use crate::tree::Tree;

/// Applies a rule to a crate, given as file names under `src/` with their text, and compares the
/// lines of its messages.
#[track_caller]
fn check(rule: fn(&Tree) -> Vec<String>, files: &[(&str, &str)], expected: &[&str]) {
    let read = |path: &Path| {
        let (_, text) = files
            .iter()
            .find(|(name, _)| Path::new("src").join(name) == path)?;
        Some((*text).to_owned())
    };
    let messages = rule(&Tree::parse(Path::new("src/lib.rs"), &read)).join("\n");
    assert_eq!(messages.lines().collect::<Vec<_>>(), expected);
}

/// Checks the layers of a crate that declares `low` and then `high`.
#[track_caller]
fn check_low_layer(low: &str, expected: &[&str]) {
    let files = [
        ("lib.rs", "mod low; mod high;"),
        ("low.rs", low),
        ("high.rs", "use crate::low::*; pub struct Top;"),
    ];
    check(layer_violations, &files, expected);
}

#[test]
fn upward_import_is_caught_however_it_is_written() {
    for low in [
        "use crate::high::Top;",
        "use crate::{high::{Top as Other}};",
        "pub use crate::high::Top;",
        "use super::high::Top;",
        "fn f() { use crate::high::Top; }",
        "fn f(_: Vec<crate::high::Top>) {}",
        "fn f() { super::high::Top::new(); }",
        "fn f() { assert!(g(0..crate::high::Top::MAX)); }",
        "macro_rules! m { () => { $crate::high::Top } }",
        "mod inner { use super::super::high::Top; }",
        "#[cfg(not(test))] use crate::high::Top;",
        "#[cfg(any(test, unix))] use crate::high::Top;",
    ] {
        check_low_layer(
            low,
            &["src/low.rs imports Top from `high`, which is declared after `low`"],
        );
    }
}

#[test]
fn tests_comments_and_strings_may_name_a_higher_layer() {
    for low in [
        "#[cfg(test)] use crate::high::Top;",
        "#[cfg(test)] mod tests { use crate::high::Top; }",
        "#[cfg(any(test, feature = \"fuzzing\"))] fn f(_: crate::high::Top) {}",
        "impl A { #[cfg(test)] fn f(_: crate::high::Top) {} }",
        "/// See [`crate::high::Top`].\nconst A: &str = \"crate::high::Top\";",
    ] {
        check_low_layer(low, &[]);
    }
}

#[test]
fn lower_name_may_not_be_imported_through_a_higher_layer() {
    check(
        layer_violations,
        &[
            ("lib.rs", "mod a; mod b; mod c;"),
            ("a.rs", "pub struct A;"),
            ("b.rs", "use crate::c::A;"),
            ("c.rs", "pub use crate::a::A;"),
        ],
        &["src/b.rs imports A from `c`, which is declared after `b`"],
    );
}

#[test]
fn coordinator_may_not_import_the_server_even_through_a_reexport() {
    check(
        layer_violations,
        &[
            ("lib.rs", "mod server; mod net; mod coordinator;"),
            ("server.rs", "pub struct Listener;"),
            (
                "net.rs",
                "pub use crate::server::Listener; pub struct Link;",
            ),
            ("coordinator.rs", "use crate::net::{Link, Listener};"),
        ],
        &["src/coordinator.rs imports Listener from `server`, which `coordinator` must not use"],
    );
}

#[test]
fn circle_is_caught_and_shown_without_the_files_outside_it() {
    check(
        circles,
        &[
            ("lib.rs", "mod a; mod b; mod c; mod d;"),
            ("a.rs", "use crate::b::B; pub struct A;"),
            ("b.rs", "use crate::c; pub struct B(c::C);"),
            ("c.rs", "pub struct C(super::a::A);"),
            ("d.rs", "use crate::a::A;"),
        ],
        &[
            "3 files form a circle: src/a.rs, src/b.rs, src/c.rs",
            "  - src/a.rs imports B from src/b.rs",
            "    src/b.rs imports C from src/c.rs",
            "    src/c.rs imports A from src/a.rs",
        ],
    );
}

#[test]
fn circle_through_a_reexport_is_caught() {
    for root in [
        "mod a; mod b; pub use a::A; pub use b::b;",
        "mod a; mod b; pub use self::{a::*, b::b};",
        "mod a; mod b; use a::A; pub(crate) use b::b;",
    ] {
        check(
            circles,
            &[
                ("lib.rs", "mod m;"),
                ("m/mod.rs", root),
                ("m/a.rs", "use super::b; pub struct A;"),
                ("m/b.rs", "pub fn b(_: crate::m::A) {}"),
            ],
            &[
                "2 files form a circle: src/m/a.rs, src/m/b.rs",
                "  - src/m/a.rs imports b from src/m/b.rs",
                "    src/m/b.rs imports A from src/m/a.rs",
            ],
        );
    }
}

#[test]
fn parent_forms_a_circle_only_if_it_uses_what_it_reexports() {
    let child = ("child.rs", "use super::Parent; pub struct Child;");
    let reexports = "mod child; pub use child::Child; struct Parent;";
    check(circles, &[("lib.rs", reexports), child], &[]);

    let uses = "mod child; pub use child::Child; struct Parent(Child);";
    check(
        circles,
        &[("lib.rs", uses), child],
        &[
            "2 files form a circle: src/child.rs, src/lib.rs",
            "  - src/child.rs imports Parent from src/lib.rs",
            "    src/lib.rs imports Child from src/child.rs",
        ],
    );
}

#[test]
fn circle_of_sibling_folders_is_caught_though_no_files_form_one() {
    check(
        circles,
        &[
            ("lib.rs", "mod a; mod b;"),
            ("a/mod.rs", "pub mod x; use crate::b::y::Y;"),
            ("a/x.rs", "pub struct X;"),
            ("b/mod.rs", "pub mod y; use crate::a::x::X;"),
            ("b/y.rs", "pub struct Y;"),
        ],
        &[
            "2 folders form a circle: src/a/, src/b/",
            "  - src/a/ imports Y (in src/a/mod.rs) from src/b/",
            "    src/b/ imports X (in src/b/mod.rs) from src/a/",
        ],
    );
}

#[test]
fn missing_doc_comments_are_caught() {
    let types = "pub struct A; pub(crate) enum B {} pub trait C {} #[doc(hidden)] pub type D = A;
        /// This type has a comment.
        pub struct Documented;
        struct Private;
        #[cfg(test)] pub struct ForTests;";
    check(
        missing_docs,
        &[("lib.rs", "//! This is the root.\nmod a;"), ("a.rs", types)],
        &[
            "src/a.rs: module `a` has no `//!` comment",
            "src/a.rs: no doc comment on A, B, C, D",
        ],
    );
}
