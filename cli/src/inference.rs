//! A pool looks at only some requests' callers. The other blocks are charged by their size.

use std::hash::Hash;

use foldhash::HashMap;

/// For each size, the commonest holder among those that have one. Of equals, the first.
pub fn likely_holders<H: Eq + Hash + Clone>(
    named: impl Iterator<Item = (u64, H)>,
) -> HashMap<u64, H> {
    let (mut counts, mut best) = (
        HashMap::<_, u64>::default(),
        HashMap::<u64, (u64, H)>::default(),
    );
    for (bytes, holder) in named {
        let count = counts.entry((bytes, holder.clone())).or_default();
        *count += 1;
        if best.get(&bytes).is_none_or(|(most, _)| *most < *count) {
            best.insert(bytes, (*count, holder));
        }
    }
    best.into_iter()
        .map(|(bytes, (_, holder))| (bytes, holder))
        .collect()
}
