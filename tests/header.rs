//! `make header` runs this with `$WRITE_HEADER` set.

const GENERATED: &str = include_str!(concat!(env!("OUT_DIR"), "/weir.h"));
const COMMITTED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/include/weir.h");

#[test]
fn the_committed_header_is_the_one_that_the_source_gives() {
    let is_current = || std::fs::read_to_string(COMMITTED).unwrap() == GENERATED;
    if std::env::var_os("WRITE_HEADER").is_some() && !is_current() {
        std::fs::write(COMMITTED, GENERATED).unwrap();
    }
    assert!(is_current(), "include/weir.h is stale: run `make header`");
}
