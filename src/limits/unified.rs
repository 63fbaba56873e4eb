//! A GPU whose memory is the host's.

/// The driver counts the page cache as taken, although the kernel gives that up on demand. Going
/// past what is `available` gets a process killed, so a margin stays.
pub fn free_on_unified_memory(reported: u64, available: u64, total: u64, held: u64) -> u64 {
    let margin = (total / 16).min(4 << 30);
    reported.max((available.saturating_sub(margin)).min(total.saturating_sub(held)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_is_free_but_for_a_margin_and_a_full_machine_is_full() {
        let free = |gib: [u64; 4]| {
            let [reported, available, total, held] = gib.map(|gib| gib << 30);
            free_on_unified_memory(reported, available, total, held) >> 30
        };
        assert_eq!(free([42, 116, 120, 0]), 112);
        assert_eq!(free([1, 3, 120, 100]), 1);
        assert_eq!(free([0, 500, 120, 100]), 20);
    }
}
