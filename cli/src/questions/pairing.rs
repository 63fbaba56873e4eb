//! Which request of one run is which of another, at a smaller batch.

use anyhow::Result;
use foldhash::HashMap;

use crate::run::Run;
use crate::trace::{Holder, Op};

/// Later requests are not looked at.
const MOST_REQUESTS: usize = 1 << 21;
/// How far apart the runs may drift at one place, and the requests that must agree after it.
const MOST_DRIFT: usize = 48;
const LEAST_RUN: usize = 4;
/// Some files have sizes as the allocator rounded them.
const ROUNDING: f64 = 512.0;

struct Asked {
    bytes: u64,
    holder: Holder,
    place: usize,
}

fn requests(run: &mut Run) -> Result<Vec<Asked>> {
    let (names, mut all) = (run.tape.names(), Vec::new());
    for record in run.tape.rewind()? {
        if let (Op::Allocate { request, .. }, name) = record?
            && all.len() < MOST_REQUESTS
        {
            all.push(Asked {
                bytes: request.bytes,
                holder: names[usize::from(name)].holder.clone(),
                place: all.len(),
            });
        }
    }
    // Their order is that of their addresses, which says nothing.
    let older = all.len().min(run.summary.preexisting_blocks as usize);
    all[..older].sort_by(|a, b| (a.holder.name(), a.bytes).cmp(&(b.holder.name(), b.bytes)));
    Ok(all)
}

/// For each request of `large`, whose batch is `ratio` times the other's: its size in `small`.
pub fn sizes_in(small: &mut Run, large: &mut Run, ratio: f64) -> Result<Vec<Option<u64>>> {
    let (small, large) = (requests(small)?, requests(large)?);
    let both = |a: usize, b: usize| Some((small.get(a)?.bytes as f64, large.get(b)?.bytes as f64));
    let scales = |(a, b): (f64, f64)| {
        let is_times = |times: f64| (a * times - b).abs() <= ROUNDING * times;
        a == b || is_times(ratio) || is_times(ratio * ratio)
    };
    let agree = |a: usize, b: usize, length: usize| {
        both(a, b).is_some() && (0..length).all(|at| both(a + at, b + at).is_none_or(scales))
    };
    let may_grow = |(a, b): (f64, f64)| a <= b && b <= a * ratio * ratio;

    let (mut sizes, mut known) = (vec![None; large.len()], HashMap::default());
    let (mut a, mut b) = (0, 0);
    while a < small.len() && b < large.len() {
        let is_pair =
            agree(a, b, 1) || both(a, b).is_some_and(may_grow) && agree(a + 1, b + 1, LEAST_RUN);
        let mut drifts =
            (1..=MOST_DRIFT).flat_map(|all| (0..=all).map(move |own| (own, all - own)));
        let drift = (!is_pair)
            .then(|| drifts.find(|&(da, db)| agree(a + da, b + db, LEAST_RUN)))
            .flatten();
        if let Some((da, db)) = drift.filter(|(da, db)| da != db) {
            (a, b) = (a + da, b + db);
            continue;
        }
        if is_pair || both(a, b).is_some_and(may_grow) {
            sizes[large[b].place] = Some(small[a].bytes);
            known.insert(
                (
                    large[b].holder.clone(),
                    large[b].bytes,
                    b.checked_sub(1).map(|it| large[it].bytes),
                ),
                small[a].bytes,
            );
        }
        (a, b) = (a + 1, b + 1);
    }
    // Steps that the other run does not have are like the earlier ones.
    for b in b..large.len() {
        let key = (
            large[b].holder.clone(),
            large[b].bytes,
            b.checked_sub(1).map(|it| large[it].bytes),
        );
        sizes[large[b].place] = known.get(&key).copied();
    }
    Ok(sizes)
}
