//! Imports run one way: down the layers of `docs/architecture.md`, and never in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// For each module, those beside it that it or a file below it imports.
type Imports = BTreeMap<PathBuf, BTreeSet<PathBuf>>;

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|e| e.unwrap().path());
    let expand = |path: PathBuf| match path.is_dir() {
        true => files_in(&path),
        false => vec![path],
    };
    paths.flat_map(expand).collect()
}

/// The module that a path such as `super::lane::Lane` leads to from `module`.
fn resolve(module: &Path, path: &str, src: &Path) -> PathBuf {
    let mut at = module.to_owned();
    for part in path.split("::") {
        let inner = src.join(&at).join(part);
        match part {
            "crate" => at.clear(),
            "super" => drop(at.pop()),
            _ if inner.is_dir() || inner.with_extension("rs").exists() => at.push(part),
            _ => break,
        }
    }
    at
}

fn imports() -> Imports {
    let (src, mut imports) = (Path::new(ROOT).join("src"), Imports::new());
    for file in files_in(&src) {
        let mut module = file.strip_prefix(&src).unwrap().with_extension("");
        if module.ends_with("mod") || module.ends_with("lib") {
            module.pop();
        }
        let text = fs::read_to_string(&file).unwrap();
        let code = text.split("\nmod tests {").next().unwrap();
        let code = code.lines().filter(|line| !line.trim().starts_with("//"));
        for line in code {
            assert!(!line.contains("crate::{"), "{file:?}: one module to a line");
            let words = line.split(|c: char| !(c.is_alphanumeric() || c == '_' || c == ':'));
            for path in words.filter(|w| w.starts_with("crate::") || w.starts_with("super::")) {
                let target = resolve(&module, path, &src);
                let shared = module
                    .iter()
                    .zip(&target)
                    .take_while(|(a, b)| a == b)
                    .count();
                let beside = |path: &Path| path.iter().take(shared + 1).collect::<PathBuf>();
                if module.iter().count().min(target.iter().count()) > shared {
                    let (from, to) = (beside(&module), beside(&target));
                    imports.entry(from).or_default().insert(to);
                }
            }
        }
    }
    imports
}

/// The rows of the manual's table, from the top.
fn layers() -> Vec<Vec<PathBuf>> {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let section = page
        .split("\n## ")
        .find(|s| s.starts_with("Layers"))
        .unwrap();
    let cells = section.lines().filter_map(|line| line.split('|').nth(1));
    let names = |cell: &str| {
        let quoted = cell.split('`').skip(1).step_by(2);
        quoted
            .map(|name| Path::new(name).with_extension(""))
            .collect()
    };
    cells
        .filter(|cell| cell.starts_with(" `"))
        .map(names)
        .collect()
}

#[test]
fn no_module_imports_from_a_layer_above_its_own() {
    let layers = layers();
    let row = |module: &PathBuf| {
        let row = layers.iter().position(|row| row.contains(module));
        row.unwrap_or_else(|| panic!("{module:?} is not among the layers"))
    };
    let imports = imports();
    assert!(imports[Path::new("pool")].contains(Path::new("space")));
    for (from, targets) in imports.iter().filter(|(from, _)| from.iter().count() == 1) {
        for to in targets {
            assert!(row(from) <= row(to), "{from:?} imports {to:?}");
        }
    }
}

#[test]
fn no_imports_form_a_circle() {
    let mut left = imports();
    while let Some(leaf) =
        (left.keys()).find(|&module| !left[module].iter().any(|to| left.contains_key(to)))
    {
        left.remove(&leaf.clone());
    }
    assert!(left.is_empty(), "a circle is among these: {left:#?}");
}
