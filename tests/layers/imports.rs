//! The paths that a module mentions are resolved to the modules that define them.
//!
//! The resolver follows `use` lines, re-exports and globs. It knows no types, so a method call
//! is not an import of the file that holds the `impl` block.

use crate::tree::{Segments, Tree};

/// One module's use of a name that is defined in the same crate.
pub struct Import<'a> {
    pub importer: &'a [String],
    /// The module that defines the name, after all re-exports have been followed.
    pub definer: Segments,
    /// The top-level module that a `crate::` or `super::` path leads through, as it is written.
    pub written_layer: Option<String>,
    pub name: String,
    /// Whether this is a `pub use` line, or names a module and no item in it. Such an import
    /// must respect the order of layers, but is not part of any circle.
    pub is_name_only: bool,
}

/// What a path leads to.
enum Target {
    Module(Segments),
    Item { definer: Segments, name: String },
}

/// Returns the imports of every module in the crate.
pub fn imports(tree: &Tree) -> Vec<Import<'_>> {
    let mut resolver = Resolver {
        tree,
        in_progress: Vec::new(),
    };
    let mut imports = Vec::new();
    for (importer, module) in &tree.modules {
        let mut add = |path: &[String], definer, name, is_name_only| {
            imports.push(Import {
                importer,
                definer,
                written_layer: written_layer(importer, path),
                name,
                is_name_only,
            });
        };
        for line in &module.uses {
            match resolver.resolve(importer, &line.path, line.name.is_none()) {
                Some(Target::Item { definer, name }) => {
                    add(&line.path, definer, name, line.is_reexport);
                }
                Some(Target::Module(definer)) => match &line.name {
                    Some(name) => add(&line.path, definer, name.clone(), true),
                    None => add(&line.path, definer, "*".to_owned(), line.is_reexport),
                },
                None => {}
            }
        }
        for path in &module.paths {
            if let Some(Target::Item { definer, name }) = resolver.resolve(importer, path, false) {
                add(path, definer, name, false);
            }
        }
    }
    imports
}

fn written_layer(importer: &[String], path: &[String]) -> Option<String> {
    let supers = path.iter().take_while(|part| *part == "super").count();
    if path.first()? == "crate" {
        path.get(1).cloned()
    } else if supers == importer.len() {
        path.get(supers).cloned()
    } else {
        None
    }
}

struct Resolver<'a> {
    tree: &'a Tree,
    /// The lookups under way. Globs may refer to each other, and must not be followed forever.
    in_progress: Vec<(Segments, String)>,
}

impl Resolver<'_> {
    /// Resolves a path as the module `from` sees it. Returns `None` for a name from another
    /// crate and for a local variable.
    fn resolve(&mut self, from: &[String], path: &[String], wants_module: bool) -> Option<Target> {
        let mut module = from.to_vec();
        for (index, segment) in path.iter().enumerate() {
            match segment.as_str() {
                "crate" => module.clear(),
                "super" => module.truncate(module.len().checked_sub(1)?),
                "self" => {}
                name => {
                    let wants_module = wants_module || index + 1 < path.len();
                    match self.look_up(&module, name, wants_module) {
                        Some(Target::Module(next)) => module = next,
                        item => return item,
                    }
                }
            }
        }
        Some(Target::Module(module))
    }

    fn look_up(&mut self, module: &[String], name: &str, wants_module: bool) -> Option<Target> {
        // A module and a function may share a name, as in `mod run; pub use run::run;`.
        let has_child = self.tree.modules[module]
            .children
            .iter()
            .any(|child| child == name);
        let child = has_child.then(|| Target::Module([module, &[name.to_owned()]].concat()));
        if wants_module && has_child {
            return child;
        }
        if !wants_module && self.tree.modules[module].items.contains(name) {
            return Some(item(module, name));
        }
        let key = (module.to_vec(), name.to_owned());
        if self.in_progress.contains(&key) {
            return None;
        }
        self.in_progress.push(key);
        let target = self.follow_uses(module, name, wants_module, child);
        self.in_progress.pop();
        target
    }

    /// Looks a name up in the order of Rust's shadowing: named imports and the module's own
    /// definitions come before globs.
    fn follow_uses(
        &mut self,
        module: &[String],
        name: &str,
        wants_module: bool,
        child: Option<Target>,
    ) -> Option<Target> {
        let scope = &self.tree.modules[module];
        if let Some(line) = scope
            .uses
            .iter()
            .find(|line| line.name.as_deref() == Some(name))
        {
            let target = self.resolve(module, &line.path, wants_module);
            if target.is_some() || !scope.items.contains(name) {
                return target.or(child);
            }
        }
        if scope.items.contains(name) {
            return Some(item(module, name));
        }
        child.or_else(|| {
            let mut globs = scope.uses.iter().filter(|line| line.name.is_none());
            globs.find_map(|glob| match self.resolve(module, &glob.path, true)? {
                Target::Module(source) => self.look_up(&source, name, wants_module),
                Target::Item { .. } => None,
            })
        })
    }
}

fn item(definer: &[String], name: &str) -> Target {
    Target::Item {
        definer: definer.to_vec(),
        name: name.to_owned(),
    }
}
