//! Imports point down the layers of `src/`, and the modules of the core form no cycle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};

/// From the top down.
const LAYERS: [&str; 8] = [
    "api",
    "collective",
    "runtime",
    "scheduler",
    "memory",
    "backend",
    "threads",
    "types",
];

/// The path of a module or an item, from the root of the crate.
type Name = Vec<String>;

/// What one file refers to. Its tests are left out.
#[derive(Default)]
struct File {
    module: Name,
    /// Paths within the crate, made absolute.
    paths: BTreeSet<Name>,
    /// The methods that it defines, and those that it calls on `self`, each with its type.
    defines: BTreeSet<(String, String)>,
    calls: BTreeSet<(String, String)>,
    /// The modules that it declares, as far as they are not tests.
    children: Vec<String>,
    implemented: String,
    depth: usize,
}

impl File {
    fn parse(module: Name, source: &str) -> Self {
        let syntax = syn::parse_file(source).unwrap();
        let mut file = Self {
            module,
            ..Self::default()
        };
        file.visit_file(&syntax);
        file
    }

    fn note(&mut self, path: &[String]) {
        let supers = path.iter().take_while(|part| *part == "super").count();
        let (base, rest) = match path[0].as_str() {
            "crate" => (0, &path[1..]),
            "self" => (self.module.len(), &path[1..]),
            "super" => (self.module.len() + self.depth - supers, &path[supers..]),
            first if self.children.iter().any(|child| child == first) => (self.module.len(), path),
            _ => return,
        };
        let base = &self.module[..base.min(self.module.len())];
        self.paths.insert([base, rest].concat());
    }

    fn note_tree(&mut self, prefix: &[String], tree: &syn::UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            syn::UseTree::Path(path) => self.note_tree(&with(&path.ident), &path.tree),
            syn::UseTree::Name(name) => self.note(&with(&name.ident)),
            syn::UseTree::Rename(rename) => self.note(&with(&rename.ident)),
            syn::UseTree::Glob(_) => self.note(prefix),
            syn::UseTree::Group(group) => {
                (group.items.iter()).for_each(|tree| self.note_tree(prefix, tree));
            }
        }
    }
}

impl Visit<'_> for File {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.ident == "tests" || item.ident == "models" {
            return;
        }
        if item.content.is_none() {
            self.children.push(item.ident.to_string());
        }
        self.depth += 1;
        visit::visit_item_mod(self, item);
        self.depth -= 1;
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.note_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let parts = Vec::from_iter(path.segments.iter().map(|part| part.ident.to_string()));
        if parts.len() > 1 {
            self.note(&parts);
        }
        visit::visit_path(self, path);
    }

    /// `pub(in crate::runtime)` names a module, but does not use it.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_item_impl(&mut self, item: &syn::ItemImpl) {
        let outer = std::mem::take(&mut self.implemented);
        if let syn::Type::Path(path) = &*item.self_ty {
            self.implemented = path.path.segments.last().unwrap().ident.to_string();
        }
        visit::visit_item_impl(self, item);
        self.implemented = outer;
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        let name = method.sig.ident.to_string();
        self.defines.insert((self.implemented.clone(), name));
        visit::visit_impl_item_fn(self, method);
    }

    fn visit_expr_method_call(&mut self, call: &syn::ExprMethodCall) {
        if matches!(&*call.receiver, syn::Expr::Path(path) if path.path.is_ident("self")) {
            let name = call.method.to_string();
            self.calls.insert((self.implemented.clone(), name));
        }
        visit::visit_expr_method_call(self, call);
    }
}

/// The file of `module`, and those of all the modules within it.
fn read(module: Name) -> Vec<File> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("src")
        .join(module.join("/"));
    let path = match path.is_dir() {
        true => path.join("mod.rs"),
        false => path.with_extension("rs"),
    };
    let file = File::parse(module, &std::fs::read_to_string(path).unwrap());
    let child = |name: &String| read([&file.module[..], std::slice::from_ref(name)].concat());
    let mut files = Vec::from_iter(file.children.iter().flat_map(child));
    files.push(file);
    files
}

/// Each path in `files` that leads to a layer that is not among the `allowed`.
fn trespasses(files: &[File], allowed: &[&str]) -> Vec<String> {
    let of_file = |file: &File| {
        let is_out = |path: &&Name| path.first().is_some_and(|top| !allowed.contains(&&**top));
        let describe = |path: &Name| format!("{} uses {}", file.module.join("::"), path.join("::"));
        Vec::from_iter(file.paths.iter().filter(is_out).map(describe))
    };
    files.iter().flat_map(of_file).collect()
}

/// The modules in `files` that are on a cycle, or between two. A folder counts as one module among
/// its siblings, and a call of a method that another file defines counts as an import.
fn on_cycles(files: &[File]) -> BTreeSet<Name> {
    let mut edges = BTreeSet::new();
    let definers = files
        .iter()
        .flat_map(|file| file.defines.iter().map(move |it| (it, file)));
    let definers = BTreeMap::from_iter(definers);
    for file in files {
        let home_of = |path: &Name| {
            let homes = files.iter().filter(|other| path.starts_with(&other.module));
            homes.max_by_key(|other| other.module.len())
        };
        let called = file.calls.difference(&file.defines);
        let called = called.filter_map(|method| definers.get(method).copied());
        for other in file.paths.iter().filter_map(home_of).chain(called) {
            let (from, to) = (&file.module, &other.module);
            let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
            let [from, to] = [from, to].map(|name| name[..name.len().min(shared + 1)].to_vec());
            edges.extend((from != to).then_some((from, to)));
        }
    }
    loop {
        let (sources, targets): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        let before = edges.len();
        edges.retain(|(from, to)| targets.contains(from) && sources.contains(to));
        if edges.len() == before {
            return sources;
        }
    }
}

#[test]
fn imports_point_down() {
    for (index, layer) in LAYERS.into_iter().enumerate() {
        let found = trespasses(&read(vec![layer.into()]), &LAYERS[index..]);
        assert!(found.is_empty(), "{found:#?}");
    }
}

#[test]
fn every_folder_of_src_is_a_layer() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/lib.rs");
    let root = File::parse(Name::new(), &std::fs::read_to_string(root).unwrap());
    assert_eq!(root.children, LAYERS);
}

#[test]
fn scheduler_imports_only_types() {
    let found = trespasses(&read(vec!["scheduler".into()]), &["scheduler", "types"]);
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn core_layers_have_no_cycle() {
    for layer in ["scheduler", "runtime", "collective"] {
        let found = on_cycles(&read(vec![layer.into()]));
        assert!(found.is_empty(), "{found:?}");
    }
}

#[test]
fn checks_find_what_they_look_for() {
    let file = |name: &str, source| File::parse(name.split("::").map(Into::into).collect(), source);
    let upward = [file("types::a", "fn f() { crate::api::g() }")];
    assert_eq!(trespasses(&upward, &["types"]), ["types::a uses api::g"]);

    let importer = "use super::b::B; impl A { fn up(&self) {} }";
    let cycles = [
        "use crate::x::{a::A};",
        "impl A { fn down(&self) { self.up() } }",
    ];
    for source in cycles {
        assert_eq!(
            on_cycles(&[file("x::a", importer), file("x::b", source)]).len(),
            2
        );
    }
    let through_folder = [
        file("x::a", "use super::b::c::C;"),
        file("x::b::c", ""),
        file("x::b::d", "use crate::x::a::A;"),
    ];
    assert_eq!(on_cycles(&through_folder).len(), 2);
    assert!(on_cycles(&through_folder[..2]).is_empty());
}
