//! A crate's source is parsed into a tree of modules, each with the names that it defines and
//! the paths that it mentions. Code that is compiled only for tests is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Ident, Item, Meta, Token, UseTree, Visibility};

/// The Cargo features that only tests and fuzzers turn on.
const TEST_FEATURES: [&str; 2] = ["testing", "fuzzing"];

/// The segments of a Rust path, such as `["crate", "log", "Writer"]`.
pub type Segments = Vec<String>;

/// Returns the text of a source file, or `None` if there is no such file.
pub type ReadFile<'a> = &'a dyn Fn(&Path) -> Option<String>;

/// One name that a `use` line brings into scope.
pub struct Use {
    pub path: Segments,
    /// The name in the importing module, or `None` for a glob.
    pub name: Option<String>,
    pub is_reexport: bool,
}

/// What the checks need to know about one module.
#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    pub has_doc: bool,
    /// The child modules, in the order of their declarations.
    pub children: Vec<String>,
    /// The names of the items that the module defines, apart from its child modules.
    pub items: BTreeSet<String>,
    /// The `use` lines of the module, including the ones inside its functions.
    pub uses: Vec<Use>,
    /// Every path in the module's code, outside `use` lines.
    pub paths: BTreeSet<Segments>,
    /// The non-private structs, enums, traits and type aliases that have no doc comment.
    pub undocumented_types: Vec<String>,
}

/// The modules of one crate, by their path from the crate's root.
pub struct Tree {
    pub modules: BTreeMap<Segments, Module>,
}

impl Tree {
    /// Parses the crate whose root is the file `root`. Panics if a file is missing or invalid.
    pub fn parse(root: &Path, read: ReadFile) -> Tree {
        let mut tree = Tree {
            modules: BTreeMap::new(),
        };
        let folder = root.parent().expect("a crate's root is in a folder");
        tree.add_file(Vec::new(), root, folder, read);
        tree
    }

    fn add_file(&mut self, path: Segments, file: &Path, folder: &Path, read: ReadFile) {
        let text = read(file).unwrap_or_else(|| panic!("{} is missing", file.display()));
        let syntax =
            syn::parse_file(&text).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        if !is_test_only(&syntax.attrs) {
            self.add_module(path, file, folder, &syntax.attrs, &syntax.items, read);
        }
    }

    /// Adds a module and its descendants. The files of its children are in `folder`.
    fn add_module(
        &mut self,
        path: Segments,
        file: &Path,
        folder: &Path,
        attributes: &[Attribute],
        items: &[Item],
        read: ReadFile,
    ) {
        let mut module = Module {
            file: file.to_owned(),
            has_doc: has_doc(attributes),
            ..Module::default()
        };
        for item in items {
            if is_test_only(attributes_of(item)) {
                continue;
            }
            let Item::Mod(child) = item else {
                module.define(item);
                module.visit_item(item);
                continue;
            };
            let name = child.ident.to_string();
            let child_path = [path.as_slice(), std::slice::from_ref(&name)].concat();
            let child_folder = folder.join(&name);
            if let Some((_, items)) = &child.content {
                self.add_module(child_path, file, &child_folder, &child.attrs, items, read);
            } else {
                let mut child_file = child_folder.with_extension("rs");
                if read(&child_file).is_none() {
                    child_file = child_folder.join("mod.rs");
                }
                self.add_file(child_path, &child_file, &child_folder, read);
            }
            module.children.push(name);
        }
        module.children.retain(|name| {
            let child_path = [path.as_slice(), std::slice::from_ref(name)].concat();
            self.modules.contains_key(&child_path)
        });
        self.modules.insert(path, module);
    }
}

impl Module {
    fn define(&mut self, item: &Item) {
        match item {
            Item::Struct(item) => self.define_type(&item.ident, &item.vis, &item.attrs),
            Item::Enum(item) => self.define_type(&item.ident, &item.vis, &item.attrs),
            Item::Union(item) => self.define_type(&item.ident, &item.vis, &item.attrs),
            Item::Trait(item) => self.define_type(&item.ident, &item.vis, &item.attrs),
            Item::Type(item) => self.define_type(&item.ident, &item.vis, &item.attrs),
            Item::Const(item) => self.define_name(&item.ident),
            Item::Static(item) => self.define_name(&item.ident),
            Item::Fn(item) => self.define_name(&item.sig.ident),
            Item::Macro(item) => match &item.ident {
                Some(name) => self.define_name(name),
                None => self.define_macro_output(item.mac.tokens.clone()),
            },
            _ => {}
        }
    }

    fn define_name(&mut self, name: &Ident) {
        self.items.insert(name.to_string());
    }

    fn define_type(&mut self, name: &Ident, visibility: &Visibility, attributes: &[Attribute]) {
        self.define_name(name);
        if !matches!(visibility, Visibility::Inherited) && !has_doc(attributes) {
            self.undocumented_types.push(name.to_string());
        }
    }

    /// Defines the names that a macro such as `bitflags!` or `thread_local!` is given.
    fn define_macro_output(&mut self, tokens: TokenStream) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        for pair in tokens.windows(2) {
            if let [TokenTree::Ident(keyword), TokenTree::Ident(name)] = pair
                && (keyword == "struct" || keyword == "enum" || keyword == "static")
            {
                self.define_name(name);
            }
        }
    }

    fn add_uses(&mut self, mut path: Segments, tree: &UseTree, is_reexport: bool) {
        let (last, rename) = match tree {
            UseTree::Path(tree) => {
                path.push(tree.ident.to_string());
                return self.add_uses(path, &tree.tree, is_reexport);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_uses(path.clone(), tree, is_reexport);
                }
                return;
            }
            UseTree::Glob(_) => (None, None),
            UseTree::Name(tree) => (Some(&tree.ident), None),
            UseTree::Rename(tree) => (Some(&tree.ident), Some(tree.rename.to_string())),
        };
        path.extend(last.filter(|last| *last != "self").map(Ident::to_string));
        let name = last.and(rename.or_else(|| path.last().cloned()));
        self.uses.push(Use {
            path,
            name,
            is_reexport,
        });
    }

    /// Finds the paths in the arguments of a macro or an attribute, which `syn` leaves unparsed.
    fn add_paths_in(&mut self, tokens: TokenStream) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        let mut rest = tokens.as_slice();
        while let [token, tail @ ..] = rest {
            rest = tail;
            match token {
                TokenTree::Group(group) => self.add_paths_in(group.stream()),
                TokenTree::Punct(dot) if dot.as_char() == '.' => match rest {
                    // The second dot of a range is followed by an expression.
                    [TokenTree::Punct(_), tail @ ..] if dot.spacing() == Spacing::Joint => {
                        rest = tail;
                    }
                    // The name of a field or a method is not a path.
                    [TokenTree::Ident(_), tail @ ..] => rest = tail,
                    _ => {}
                },
                TokenTree::Ident(first) => {
                    let mut path = vec![first.to_string()];
                    while let [a, b, TokenTree::Ident(next), tail @ ..] = rest
                        && is_colon(a)
                        && is_colon(b)
                    {
                        path.push(next.to_string());
                        rest = tail;
                    }
                    self.paths.insert(path);
                }
                _ => {}
            }
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        if !is_test_only(attributes_of(item)) {
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item_fn(&mut self, function: &syn::ImplItemFn) {
        if !is_test_only(&function.attrs) {
            visit::visit_impl_item_fn(self, function);
        }
    }

    fn visit_field(&mut self, field: &syn::Field) {
        if !is_test_only(&field.attrs) {
            visit::visit_field(self, field);
        }
    }

    fn visit_stmt(&mut self, statement: &syn::Stmt) {
        let attributes: &[Attribute] = match statement {
            syn::Stmt::Local(local) => &local.attrs,
            syn::Stmt::Macro(call) => &call.attrs,
            syn::Stmt::Expr(syn::Expr::Block(block), _) => &block.attrs,
            syn::Stmt::Expr(syn::Expr::Call(call), _) => &call.attrs,
            syn::Stmt::Expr(syn::Expr::MethodCall(call), _) => &call.attrs,
            syn::Stmt::Expr(syn::Expr::If(branch), _) => &branch.attrs,
            _ => &[],
        };
        if !is_test_only(attributes) {
            visit::visit_stmt(self, statement);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if item.leading_colon.is_none() {
            let is_reexport = !matches!(item.vis, Visibility::Inherited);
            self.add_uses(Vec::new(), &item.tree, is_reexport);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            let segments = path.segments.iter().map(|part| part.ident.to_string());
            self.paths.insert(segments.collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_paths_in(call.tokens.clone());
    }

    fn visit_attribute(&mut self, attribute: &Attribute) {
        if let Meta::List(list) = &attribute.meta {
            self.add_paths_in(list.tokens.clone());
        }
    }

    /// Skips the path in `pub(in crate::log)`, which imports nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}
}

fn is_colon(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Punct(mark) if mark.as_char() == ':')
}

fn attributes_of(item: &Item) -> &[Attribute] {
    match item {
        Item::Const(item) => &item.attrs,
        Item::Enum(item) => &item.attrs,
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Macro(item) => &item.attrs,
        Item::Mod(item) => &item.attrs,
        Item::Static(item) => &item.attrs,
        Item::Struct(item) => &item.attrs,
        Item::Trait(item) => &item.attrs,
        Item::Type(item) => &item.attrs,
        Item::Union(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        _ => &[],
    }
}

fn has_doc(attributes: &[Attribute]) -> bool {
    // `#[doc(hidden)]` is a list, and a comment is a name with a value.
    attributes.iter().any(
        |attribute| matches!(&attribute.meta, Meta::NameValue(pair) if pair.path.is_ident("doc")),
    )
}

/// Returns whether a `#[cfg]` attribute keeps the code out of everything but tests and fuzzers.
fn is_test_only(attributes: &[Attribute]) -> bool {
    attributes
        .iter()
        .filter(|attribute| attribute.path().is_ident("cfg"))
        .filter_map(|attribute| attribute.parse_args().ok())
        .any(|condition| implies_test(&condition))
}

fn implies_test(condition: &Meta) -> bool {
    match condition {
        Meta::Path(path) => path.is_ident("test"),
        Meta::NameValue(pair) => matches!(
            &pair.value,
            syn::Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(feature), .. })
                if TEST_FEATURES.contains(&feature.value().as_str())
        ),
        Meta::List(list) => {
            let parts = list
                .parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)
                .unwrap_or_default();
            (list.path.is_ident("all") && parts.iter().any(implies_test))
                || (list.path.is_ident("any") && parts.iter().all(implies_test))
        }
    }
}
