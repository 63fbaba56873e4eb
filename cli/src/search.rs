//! Searches for the smallest card on which a trace fits.
//!
//! Page sizes and placement depend on the card, so a trace can fit on one card and fail on a
//! slightly larger one. The answer is therefore always a size that was tried and passed.

use anyhow::Result;
use foldhash::HashSet;

use crate::words::MIB;

/// The smallest page. A card's odd bytes beyond a multiple of it are of no use to a pool.
pub const STEP_BYTES: u64 = 2 * MIB;
/// How many operations may be spent below the size that bisection found.
const SWEEP_OPERATIONS: u64 = 5_000_000;
/// The largest virtual device that the library makes.
const LARGEST_BYTES: u64 = 64 << 40;

pub struct Trial {
    pub fits: bool,
    pub operations: u64,
}

#[derive(Debug, PartialEq)]
pub struct Smallest {
    /// Passed, while one step less does not.
    pub bytes: u64,
    /// Whether every smaller size was ruled out.
    pub exhaustive: bool,
}

/// `None` if no card will do, as when the options set a limit below the peak.
pub fn smallest(
    peak_bytes: u64,
    mut try_bytes: impl FnMut(u64) -> Result<Trial>,
) -> Result<Option<Smallest>> {
    // Sizes are in steps from here on.
    let ceiling = LARGEST_BYTES / STEP_BYTES;
    let floor = peak_bytes.div_ceil(STEP_BYTES).clamp(1, ceiling);
    let mut failed = HashSet::default();
    let mut attempt = |steps: u64| -> Result<Trial> {
        if failed.contains(&steps) {
            return Ok(Trial {
                fits: false,
                operations: 0,
            });
        }
        let trial = try_bytes(steps * STEP_BYTES)?;
        if !trial.fits {
            failed.insert(steps);
        }
        Ok(trial)
    };

    // Most traces fit within a percent of their peak, so start there.
    let (mut too_small, mut best) = (floor - 1, floor);
    let mut stride = floor.div_ceil(256);
    while !attempt(best)?.fits {
        if best == ceiling {
            return Ok(None);
        }
        (too_small, best, stride) = (best, ceiling.min(best + stride), 2 * stride);
    }
    while best - too_small > 1 {
        let middle = too_small.midpoint(best);
        if attempt(middle)?.fits {
            best = middle;
        } else {
            too_small = middle;
        }
    }

    let mut spent = 0;
    for steps in (floor..too_small).rev() {
        if spent > SWEEP_OPERATIONS && steps + 1 != best {
            return Ok(Some(Smallest {
                bytes: best * STEP_BYTES,
                exhaustive: false,
            }));
        }
        let trial = attempt(steps)?;
        // Filling a card costs about an operation for each of its pages.
        spent += trial.operations + steps;
        if trial.fits {
            best = steps;
        }
    }
    Ok(Some(Smallest {
        bytes: best * STEP_BYTES,
        exhaustive: true,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_least_size_even_when_larger_ones_fail() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let floor = random.u64(1..5000);
            let lucky: Vec<u64> = (0..3).map(|_| floor + random.u64(0..60)).collect();
            let passes = |steps: u64| steps >= floor + 50 || lucky.contains(&steps);
            let search = |operations| {
                let trial = |bytes| {
                    Ok(Trial {
                        fits: passes(bytes / STEP_BYTES),
                        operations,
                    })
                };
                smallest(floor * STEP_BYTES - 1, trial).unwrap().unwrap()
            };
            let least = (floor..).find(|&steps| passes(steps)).unwrap() * STEP_BYTES;
            assert_eq!(
                search(1),
                Smallest {
                    bytes: least,
                    exhaustive: true
                }
            );

            let hurried = search(SWEEP_OPERATIONS);
            let steps = hurried.bytes / STEP_BYTES;
            assert!(passes(steps) && !passes(steps - 1));
            assert!(hurried.bytes == least || !hurried.exhaustive);
        }
    }

    #[test]
    fn gives_up_when_nothing_fits() {
        let never = |_| {
            Ok(Trial {
                fits: false,
                operations: 1,
            })
        };
        assert_eq!(smallest(1 << 30, never).unwrap(), None);
    }

    #[test]
    fn a_huge_card_is_not_searched_page_by_page() {
        let mut trials = 0;
        let found = smallest(1 << 40, |bytes| {
            trials += 1;
            Ok(Trial {
                fits: bytes >= 5 << 38,
                operations: 1,
            })
        });
        assert_eq!(found.unwrap().unwrap().bytes, 5 << 38);
        assert!(trials < 50, "{trials}");
    }
}
