//! A process cannot leave a budget, so this test has a program to itself.
#![forbid(unsafe_code)]

use weir::{Cause, Error, Format, Pool, Result, Stream};

const MIB: usize = 1 << 20;

#[test]
fn a_budget_binds_and_reports() -> Result<()> {
    let path = format!(
        "{}/budget-{}",
        env!("CARGO_TARGET_TMPDIR"),
        std::process::id()
    );
    weir::join_budget("host", &path, 8 * MIB)?;
    let pool = Pool::new("host", "limit=64MiB")?;
    let _held = pool.alloc(6 * MIB, Stream::DEFAULT)?;
    let Err(Error::OutOfMemory(verdict)) = pool.alloc(4 * MIB, Stream::DEFAULT) else {
        panic!("10 MiB fitted in 8");
    };
    assert_eq!(verdict.cause(), Cause::SharedBudget);
    let report = weir::budget_report(&path, Format::Json)?;
    assert!(report.contains(&(6 * MIB).to_string()), "{report}");
    std::fs::remove_file(path).unwrap();
    Ok(())
}
