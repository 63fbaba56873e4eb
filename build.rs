//! Writes `weir.h` into `$OUT_DIR`. `tests/header.rs` holds the committed one to it.

use std::path::PathBuf;

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libweir.so.0");
    // Fork, exit and graph callbacks point into the library, so dlclose must leave it mapped.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");

    println!("cargo::rerun-if-changed=cbindgen.toml");
    println!("cargo::rerun-if-changed=src/ffi");
    let config = cbindgen::Config::from_file("cbindgen.toml").expect("cbindgen.toml");
    let builder = cbindgen::Builder::new().with_config(config);
    match builder.with_src("src/ffi/mod.rs").generate() {
        Ok(header) => {
            let folder = PathBuf::from(std::env::var_os("OUT_DIR").expect("$OUT_DIR"));
            header.write_to_file(folder.join("weir.h"));
        }
        // The compiler says it better.
        Err(cbindgen::Error::ParseSyntaxError { .. }) => {}
        Err(error) => panic!("{error}"),
    }
}
