//! Which requests are worth a look at their caller. A look costs as much as a hundred warm
//! requests, so it comes after a random number of requested bytes, which favours large blocks.

use std::time::Duration;

/// While memory is being used up, every block of this size is looked at.
const LARGE_BYTES: u64 = 1 << 20;
/// Memory counts as being used up for this long after the pool has held more than ever.
const CLIMB: Duration = Duration::from_secs(10);
/// That is only for requests this far apart. Closer ones have no kernel between them.
const LEAST_GAP: Duration = Duration::from_micros(2);
/// A burst of this many closer ones, as for an optimiser's temporaries, still counts as apart.
const BURST: f64 = 64.0;
/// Otherwise looks take this fraction of the time.
const TIME_DIVISOR: f64 = 100.0;
/// One look that was interrupted must not change the rate for long.
const MOST_CHANGE: f64 = 8.0;
/// A log has this many sources however fast they come, so that a short one is complete.
const LOGGED_LOOKS: u32 = 512;

/// The option `sources=`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    Off,
    Some,
    All,
}

/// Times are on one monotonic clock.
#[derive(Clone, Copy, Default)]
pub struct Look {
    pub began: Duration,
    pub ended: Duration,
    /// The pool's requests so far.
    pub requests: u64,
}

pub struct Sampler {
    /// A request for more than this is looked at.
    bytes_left: u64,
    coverage: Coverage,
    interval: u64,
    last: Look,
    /// The gaps that earlier requests have had to spare, up to `BURST`.
    spare_gaps: f64,
    most_held: u64,
    climbing_until: Duration,
    /// While there is a log: the looks that it is still owed.
    logged: Option<u32>,
    random: fastrand::Rng,
}

impl Sampler {
    pub fn new(coverage: Coverage) -> Self {
        Self {
            bytes_left: if coverage == Coverage::Off {
                u64::MAX
            } else {
                0
            },
            coverage,
            interval: LARGE_BYTES,
            last: Look::default(),
            spare_gaps: 0.0,
            most_held: 0,
            climbing_until: Duration::ZERO,
            logged: None,
            random: fastrand::Rng::with_seed(1),
        }
    }

    pub fn is_on(&self) -> bool {
        self.coverage != Coverage::Off
    }

    /// Once it has said no, it does so until `note_look`.
    #[inline(always)]
    pub fn skips(&mut self, bytes: u64) -> bool {
        match self.bytes_left.checked_sub(bytes) {
            Some(left) => {
                self.bytes_left = left;
                true
            }
            None => self.fall_due(),
        }
    }

    #[cold]
    #[inline(never)]
    fn fall_due(&mut self) -> bool {
        self.bytes_left = if self.is_on() { 0 } else { u64::MAX };
        !self.is_on()
    }

    /// The pool has grown, and holds `held`. Such a request has just been looked at.
    pub fn note_growth(&mut self, held: u64) {
        if held <= self.most_held {
            return;
        }
        // That look was taken for a steady program's, and chose a long interval.
        if self.is_on() && self.last.began >= self.climbing_until {
            self.bytes_left = self.bytes_left.min(LARGE_BYTES - 1);
        }
        (self.most_held, self.climbing_until) = (held, self.last.ended + CLIMB);
    }

    pub fn note_log(&mut self, is_logged: bool) {
        self.logged = is_logged.then_some(LOGGED_LOOKS);
        if is_logged {
            self.fall_due();
        }
    }

    pub fn note_look(&mut self, look: Look) {
        let last = std::mem::replace(&mut self.last, look);
        let pause = look.began.saturating_sub(last.ended).as_secs_f64();
        let requests = look.requests.saturating_sub(last.requests).max(1);
        let spare = self.spare_gaps + pause / LEAST_GAP.as_secs_f64() - requests as f64;
        let is_unhurried = spare >= 0.0;
        self.spare_gaps = spare.clamp(0.0, BURST);

        let cost = (look.ended - look.began).as_secs_f64();
        let change = (cost * TIME_DIVISOR / pause.max(1e-9)).clamp(1.0 / MOST_CHANGE, MOST_CHANGE);
        self.interval = match is_unhurried && look.began < self.climbing_until {
            true => LARGE_BYTES,
            false => ((self.interval as f64 * change) as u64).max(LARGE_BYTES),
        };
        self.logged = self.logged.map(|owed| owed.saturating_sub(1));
        let wants_all = self.logged.is_some_and(|owed| owed > 0 || is_unhurried);
        if wants_all || self.coverage == Coverage::All {
            (self.bytes_left, self.interval) = (0, LARGE_BYTES);
        } else {
            self.bytes_left = self.random.u64(self.interval / 2..self.interval);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COST: Duration = Duration::from_micros(3);

    /// Makes requests `gap` apart. Gives the share that was looked at, and the share of the time.
    fn run(
        sampler: &mut Sampler,
        count: u64,
        bytes: u64,
        gap: Duration,
        grows: bool,
    ) -> (f64, f64) {
        let (started, first) = (sampler.last.ended, sampler.last.requests);
        let (mut now, mut looks) = (started, 0);
        for requests in first + 1..=first + count {
            now += gap;
            let is_growth = grows && requests % 100 == 0;
            if !sampler.skips(bytes) || is_growth {
                let (began, ended) = (now, now + COST);
                sampler.note_look(Look {
                    began,
                    ended,
                    requests,
                });
                (now, looks) = (ended, looks + 1);
            }
            if is_growth {
                sampler.note_growth(requests);
            }
        }
        (
            f64::from(looks) / count as f64,
            (COST * looks).div_duration_f64(now - started),
        )
    }

    #[test]
    fn a_steady_program_pays_a_hundredth_at_any_pace() {
        for (bytes, gap_ns) in [(512, 50), (4 << 20, 50), (1 << 30, 50), (8 << 20, 10_000)] {
            let gap = Duration::from_nanos(gap_ns);
            let (_, time) = run(
                &mut Sampler::new(Coverage::Some),
                1 << 20,
                bytes,
                gap,
                false,
            );
            assert!(time < 0.015, "{bytes} {gap:?}: {time}");
        }
    }

    #[test]
    fn a_program_that_uses_memory_up_has_all_its_large_blocks_seen_unless_it_only_allocates() {
        let mut sampler = Sampler::new(Coverage::Some);
        let (hurried, unhurried) = (Duration::from_nanos(50), Duration::from_micros(5));
        assert!(run(&mut sampler, 100_000, 1 << 20, hurried, true).0 < 0.02);
        assert!(run(&mut sampler, 100_000, 1 << 20, unhurried, true).0 > 0.99);
    }

    #[test]
    fn a_burst_hides_no_block() {
        let mut sampler = Sampler::new(Coverage::Some);
        run(&mut sampler, 100, 1 << 20, Duration::from_micros(20), true);
        for (count, gap_ns) in [(40, 100), (10, 20_000)].repeat(100) {
            let gap = Duration::from_nanos(gap_ns);
            assert_eq!(run(&mut sampler, count, 1 << 20, gap, false).0, 1.0);
        }
    }

    #[test]
    fn the_option_and_a_log_have_their_way() {
        let gap = Duration::from_nanos(50);
        assert_eq!(
            run(&mut Sampler::new(Coverage::All), 1000, 1, gap, false).0,
            1.0
        );
        assert_eq!(
            run(&mut Sampler::new(Coverage::Off), 1000, 1 << 62, gap, false).0,
            0.0
        );
        let mut logged = Sampler::new(Coverage::Some);
        logged.note_log(true);
        assert_eq!(run(&mut logged, 500, 1, gap, false).0, 1.0);
        assert!(run(&mut logged, 100_000, 1, gap, false).0 < 0.01);
    }
}
