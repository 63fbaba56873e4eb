//! Durations counted in a fixed number of buckets, from which percentiles are within 3%.

/// Where the buckets of one octave begin, in 64ths of its start. None is 6% wider than its start,
/// so its middle is within 3% of all that it holds.
const STARTS: [u64; 15] = [
    64, 67, 70, 74, 78, 82, 86, 90, 95, 100, 105, 110, 116, 122, 128,
];
const PER_OCTAVE: usize = STARTS.len() - 1;
/// Shorter durations have a bucket each.
const EXACT: u64 = 64;
/// 52 days. Longer durations share the last bucket.
const LONGEST: u64 = (1 << 52) - 1;
const BUCKETS: usize = bucket_of(LONGEST) + 1;

/// The bucket within its octave of each 64th.
const STEP_OF: [u8; 64] = {
    let (mut steps, mut step, mut at) = ([0; 64], 0, 0);
    while at < 64 {
        if EXACT + at as u64 == STARTS[step + 1] {
            step += 1;
        }
        steps[at] = step as u8;
        at += 1;
    }
    steps
};

#[inline]
const fn bucket_of(ns: u64) -> usize {
    if ns < EXACT {
        return ns as usize;
    }
    let octave = ns.ilog2() - EXACT.ilog2();
    let step = STEP_OF[((ns >> octave) % EXACT) as usize];
    EXACT as usize + octave as usize * PER_OCTAVE + step as usize
}

/// The duration with the least relative error for both ends of the bucket.
fn middle_of(bucket: usize) -> u64 {
    let Some(above) = bucket.checked_sub(EXACT as usize) else {
        return bucket as u64;
    };
    let (octave, step) = (above / PER_OCTAVE, above % PER_OCTAVE);
    let first = (STARTS[step] << octave) as f64;
    let last = ((STARTS[step + 1] << octave) - 1) as f64;
    (2.0 * first * last / (first + last)).round() as u64
}

pub struct Histogram([u64; BUCKETS]);

impl Default for Histogram {
    fn default() -> Self {
        Self([0; BUCKETS])
    }
}

impl Histogram {
    #[inline]
    pub fn add(&mut self, ns: u64) {
        self.0[bucket_of(ns.min(LONGEST))] += 1;
    }

    pub fn merge(&mut self, other: &Self) {
        for (mine, theirs) in self.0.iter_mut().zip(&other.0) {
            *mine += theirs;
        }
    }

    /// About the `rank`th shortest duration, counting from 1. Past the range, `u64::MAX`.
    pub fn nth(&self, rank: u64) -> u64 {
        let mut seen = 0;
        let reaches = |count: &u64| {
            seen += count;
            seen >= rank
        };
        (self.0[..BUCKETS - 1].iter().position(reaches)).map_or(u64::MAX, middle_of)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_duration_is_within_three_percent_of_its_bucket() {
        let edges = (0..45).flat_map(|octave| STARTS.map(|start| start << octave));
        for ns in (0..10_000).chain(edges.flat_map(|edge| [edge - 1, edge])) {
            let error = middle_of(bucket_of(ns)).abs_diff(ns);
            assert!(error as f64 <= 0.029 * ns as f64, "{ns} is off by {error}");
        }
    }

    #[test]
    fn ranks_count_from_the_shortest() {
        let mut histogram = Histogram::default();
        for ns in [7, 3, 3, u64::MAX] {
            histogram.add(ns);
        }
        let ranked = [1, 2, 3, 4].map(|rank| histogram.nth(rank));
        assert_eq!(ranked, [3, 3, 7, u64::MAX]);
    }
}
