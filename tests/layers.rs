//! Every import points down the table of layers in `docs/architecture.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn every_import_points_to_a_lower_layer() {
    let depths = documented_depths();
    let mut modules = BTreeSet::new();
    let mut faults = Vec::new();
    let src = Path::new(ROOT).join("src");
    for file in rust_files(&src) {
        let relative = file.strip_prefix(&src).unwrap().with_extension("");
        let path: Vec<_> = relative.iter().map(|part| part.to_str().unwrap()).collect();
        let path = path.strip_suffix(&["mod"]).unwrap_or(&path);
        let module = path[0];
        if module == "lib" || module == "main" {
            continue;
        }
        modules.insert(module.to_owned());
        for import in imports(&fs::read_to_string(&file).unwrap(), path.len()) {
            let is_lower = depths.get(&import).is_some_and(|depth| Some(depth) > depths.get(module));
            if import != module && !is_lower {
                faults.push(format!("src/{}.rs imports `{import}`", relative.display()));
            }
        }
    }
    assert_eq!(modules, depths.into_keys().collect(), "the table must name each module");
    assert!(faults.is_empty(), "these imports do not point down:\n{}", faults.join("\n"));
}

#[test]
fn an_import_is_found_however_it_is_written() {
    for source in [
        "use crate::app::App;",
        "use crate::{app};",
        "use crate::{app::{App, router::Router}, app as top};",
        "use super::super::app::App;",
        "use super::{super::app::App};",
        "fn f() { println!(\"{}\", crate::app::NAME) }",
        "mod inner { use super::super::super::app; }",
    ] {
        assert_eq!(imports(source, 2), BTreeSet::from(["app".to_owned()]), "{source}");
    }
    assert_eq!(imports("use crate::*;", 2), BTreeSet::from(["*".to_owned()]));
    for source in [
        "use super::sibling;",
        "mod inner { use super::super::sibling; }",
        "pub(crate) fn f() {} // crate::app",
        "const TEXT: &str = \"crate::app\";",
    ] {
        assert_eq!(imports(source, 2), BTreeSet::new(), "{source}");
    }
}

/// Each module's row in the table, counted from the top.
fn documented_depths() -> BTreeMap<String, usize> {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let rows = page.lines().skip_while(|line| *line != "| Layer | Job |").skip(2);
    let mut depths = BTreeMap::new();
    for (depth, row) in rows.take_while(|line| line.starts_with('|')).enumerate() {
        let modules = row.split('|').nth(1).unwrap().split(',');
        depths.extend(modules.map(|module| (module.trim_matches([' ', '`']).to_owned(), depth)));
    }
    depths
}

fn rust_files(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        fs::read_dir(path).unwrap().flat_map(|entry| rust_files(&entry.unwrap().path())).collect()
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        vec![path.to_owned()]
    } else {
        Vec::new()
    }
}

/// The names in the crate's root that `source` uses. Its module is `nesting` levels below that root.
fn imports(source: &str, nesting: usize) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    scan(source.parse().unwrap(), nesting, &mut found);
    found
}

fn scan(code: TokenStream, nesting: usize, found: &mut BTreeSet<String>) {
    let tokens: Vec<_> = code.into_iter().collect();
    for (at, token) in tokens.iter().enumerate() {
        match token {
            TokenTree::Group(group) => {
                let is_module = at >= 2 && tokens[at - 2].to_string() == "mod";
                scan(group.stream(), nesting + usize::from(is_module), found);
            }
            TokenTree::Ident(word) if word == "crate" || word == "super" => {
                follow(&tokens[at..], nesting, found);
            }
            _ => {}
        }
    }
}

/// Follows a path from a module `nesting` levels down, and notes where it leaves the crate's root.
fn follow(path: &[TokenTree], nesting: usize, found: &mut BTreeSet<String>) {
    match path {
        [TokenTree::Ident(word), rest @ ..] if word == "crate" || word == "super" => {
            let nesting = if word == "crate" { 0 } else { nesting.saturating_sub(1) };
            follow(rest.get(2..).unwrap_or_default(), nesting, found);
        }
        [TokenTree::Group(list), ..] if list.delimiter() == Delimiter::Brace => {
            let items: Vec<_> = list.stream().into_iter().collect();
            for item in items.split(|token| token.to_string() == ",") {
                follow(item, nesting, found);
            }
        }
        [name, ..] if nesting == 0 => {
            found.insert(name.to_string());
        }
        _ => {}
    }
}
