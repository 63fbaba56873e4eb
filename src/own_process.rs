//! For tests that need the process's pools, panic hook or output to themselves.

use std::process::Command;

/// Runs `body` in a new process, in which the test called `name` is the only one.
pub fn run(module: &str, name: &str, body: impl FnOnce()) {
    const IS_CHILD: &str = "TEST_HAS_ITS_OWN_PROCESS";
    if std::env::var_os(IS_CHILD).is_some() {
        return body();
    }
    let (_crate, module) = module.split_once("::").expect("a module's path");
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", &format!("{module}::{name}"), "--nocapture"])
        .env(IS_CHILD, "1")
        .output()
        .unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|s| String::from_utf8_lossy(s));
    assert!(stdout.contains(" 1 passed"), "{stdout}{stderr}");
}
