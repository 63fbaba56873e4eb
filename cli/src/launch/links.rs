//! The folder of links that makes the loader find the forwarder, and the forwarder the driver.

use std::env::var_os;
use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

const FORWARDER: &str = "libweir_run.so";
const LIBRARY: &str = "libweir.so";
/// As in forwarder/rules.mk.
const DRIVER_ALIAS: &str = "libweir_driver.so";

/// The preload wins over a program's rpath, and the path catches the name `libcuda.so`.
pub fn put_in_front(driver: &Path, scratch: &Path, command: &mut Command) -> Result<()> {
    let home = find_libraries()?;
    let forwarder = home.join(FORWARDER);
    let links = [
        (DRIVER_ALIAS, driver),
        ("libcuda.so.1", &forwarder),
        ("libcuda.so", &forwarder),
    ];
    let mut hasher = DefaultHasher::new();
    links.hash(&mut hasher);
    // Children may outlive the command, and go on starting others, so the links should last.
    let lasting = cache().map(|cache| cache.join(format!("weir/run/{:016x}", hasher.finish())));
    let folder = match lasting {
        Some(folder) if make(&folder, &links, scratch).is_ok() => folder,
        _ => {
            let folder = scratch.join("links");
            make(&folder, &links, scratch).context("set $XDG_CACHE_HOME to a folder of yours")?;
            folder
        }
    };

    let inherited = |name| var_os(name).filter(|list| !list.is_empty());
    let list = |parts: [Option<OsString>; 2]| {
        Vec::from_iter(parts.into_iter().flatten()).join(":".as_ref())
    };
    // A sanitizer's runtime insists on being preloaded first.
    let preloads = [
        inherited("LD_PRELOAD"),
        Some(folder.join("libcuda.so.1").into()),
    ];
    let path = [Some(folder.into()), inherited("LD_LIBRARY_PATH")];
    command
        .env("LD_PRELOAD", list(preloads))
        .env("LD_LIBRARY_PATH", list(path))
        .env("WEIR_RUN_LIBRARY", home.join(LIBRARY));
    Ok(())
}

fn cache() -> Option<PathBuf> {
    let absolute = |name| (var_os(name).map(PathBuf::from)).filter(|path| path.is_absolute());
    absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))
}

/// `owned` is a folder that this user has made.
fn make(folder: &Path, links: &[(&str, &Path)], owned: &Path) -> Result<()> {
    let shown = folder.display();
    let is_special = |byte: &u8| b" :;$".contains(byte);
    ensure!(
        !folder.as_os_str().as_bytes().iter().any(is_special),
        "the loader cannot use {shown}, which has a space or one of : ; $"
    );
    let mut builder = DirBuilder::new();
    builder.recursive(true).mode(0o755).create(folder)?;
    // Whoever can change the links chooses code that the program runs.
    let found = fs::metadata(folder)?;
    ensure!(
        found.uid() == fs::metadata(owned)?.uid() && found.mode() & 0o022 == 0,
        "others can write to {shown}"
    );
    for (name, target) in links {
        let link = folder.join(name);
        // Another run may have made it.
        _ = symlink(target, &link);
        let is_right = fs::read_link(&link).is_ok_and(|found| found == *target);
        ensure!(is_right, "cannot make the link {}", link.display());
    }
    Ok(())
}

/// The folder with the forwarder and Weir: of the build tree, of an install, or of the wheel.
fn find_libraries() -> Result<PathBuf> {
    let command = std::env::current_exe().context("cannot tell where this command is")?;
    let bin = command.parent().unwrap_or(&command);
    let prefix = bin.parent().unwrap_or(bin);
    let has_both = |folder: &PathBuf| {
        [FORWARDER, LIBRARY]
            .iter()
            .all(|it| folder.join(it).exists())
    };

    let pythons = ["lib", "lib64"]
        .iter()
        .flat_map(|lib| {
            fs::read_dir(prefix.join(lib))
                .into_iter()
                .flatten()
                .flatten()
        })
        .filter(|entry| entry.file_name().as_bytes().starts_with(b"python"));
    let packages = pythons.flat_map(|python| {
        ["site-packages", "dist-packages"].map(|packages| python.path().join(packages))
    });
    // With `pip install --target`, the package is beside `bin`.
    let wheels = (packages.chain([prefix.into()])).map(|packages| packages.join("weir/lib"));
    // Whatever was put in a prefix last has also written its `bin/weir`.
    let newest = (wheels.chain([prefix.join("libexec/weir")]).filter(has_both))
        .max_by_key(|folder| fs::metadata(folder.join(FORWARDER)).map_or(0, |it| it.ctime()));
    (Some(bin.into()).filter(has_both).or(newest)).with_context(|| {
        format!(
            "{FORWARDER} and {LIBRARY} are neither in {} nor installed in {}; run `make lib`, \
             `make install` or `pip install`",
            bin.display(),
            prefix.display()
        )
    })
}
