//! Cutting and merging one lane's holes. Nearly all of a warm pool's time is spent here.

use super::bins::{Bins, bin_of};
use super::node::{Hole, NodeId, Ring, Side, State};
use super::zone::Zone;
use crate::extent::Extent;
use crate::fence::LaneId;

/// Gives the first `size` bytes of a hole the new `state`. Any rest keeps the hole's id.
#[inline(always)]
pub fn cut_front(
    ring: &mut Ring,
    bins: &mut Bins,
    (id, bin, zone): (NodeId, u16, Zone),
    size: u64,
    state: State,
) -> NodeId {
    let (start, rest) = (ring.all[id].start, ring.all[id].size - size);
    if rest == 0 {
        ring.all[id].state = state;
        bins.remove(ring.all, bin, id);
        return id;
    }
    let front = ring.add_before(id, Extent::at(start, size), state);
    bins.remove(ring.all, bin, id);
    let (node, new_bin) = (&mut ring.all[id], bin_of(rest, zone));
    (node.start, node.size) = (start + size, rest);
    if let State::Hole { bin, dirty, .. } = &mut node.state {
        *bin = new_bin;
        dirty.start = dirty.start.max(node.start);
        if dirty.is_empty() {
            *dirty = Extent::EMPTY;
        }
    }
    bins.insert(ring.all, new_bin, id);
    front
}

/// Makes a node a hole, together with its lane's holes on either side. Says whether it passed over
/// a clean one. A `NEWEST` hole was just freed: it has the latest tick, and is dirty end to end.
#[inline(always)]
pub fn merge<const NEWEST: bool>(
    ring: &mut Ring,
    bins: &mut Bins,
    (id, zone): (NodeId, Zone),
    mut hole: Hole,
) -> bool {
    let after = absorb::<NEWEST>(ring, bins, id, Side::After, &mut hole);
    let before = absorb::<NEWEST>(ring, bins, id, Side::Before, &mut hole);
    let bin = bin_of(ring.all[id].size, zone);
    ring.all[id].state = hole.in_bin(bin);
    bins.insert(ring.all, bin, id);
    after | before
}

#[inline(always)]
fn absorb<const NEWEST: bool>(
    ring: &mut Ring,
    bins: &mut Bins,
    id: NodeId,
    side: Side,
    hole: &mut Hole,
) -> bool {
    let neighbour = ring.all[id].neighbour(side);
    let State::Hole {
        bin,
        lane,
        tick,
        dirty,
    } = ring.all[neighbour].state
    else {
        return false;
    };
    if lane != hole.fence.lane {
        return lane == LaneId::CLEAN;
    }
    match side {
        Side::After if NEWEST => hole.dirty.end = hole.dirty.end.max(dirty.end),
        Side::Before if NEWEST => hole.dirty.start = hole.dirty.start.min(dirty.start),
        _ => (hole.fence.tick, hole.dirty) = (hole.fence.tick.max(tick), hole.dirty.hull(dirty)),
    }
    ring.absorb(id, side, neighbour);
    bins.remove(ring.all, bin, neighbour);
    false
}
