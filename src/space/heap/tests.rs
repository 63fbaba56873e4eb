//! The heap against a naive model: an array with one cell for each unit of address.

use super::*;
use crate::extent::ALIGNMENT;

impl Heap {
    pub fn validate(&self) {
        let (mut nodes, mut holes, mut live) = (0, 0, 0);
        for (range, ids) in self.ranges() {
            let (mut at, mut last_lane) = (range.start, None);
            for id in ids {
                let node = &self[id];
                assert!(node.start == at && node.size > 0 && node.size.is_multiple_of(ALIGNMENT));
                assert_eq!(self[node.next].prev, id);
                at += node.size;
                nodes += 1;
                let lane = node.hole().map(|hole| hole.fence.lane);
                assert!(
                    lane.is_none() || lane != last_lane,
                    "two holes of a lane touch"
                );
                last_lane = lane;
                match node.state {
                    State::Hole {
                        bin, lane, dirty, ..
                    } => {
                        holes += 1;
                        assert_eq!(bin, bin_of(node.size, node.zone()));
                        assert!(dirty == Extent::EMPTY || dirty == dirty.overlap(node.extent()));
                        assert!(lane != LaneId::CLEAN || dirty == Extent::EMPTY);
                    }
                    State::Live(..) => {
                        live += 1;
                        assert_eq!(self.find(node.start).map(|found| found.id), Some(id));
                    }
                    State::SetAside(_) => {}
                    State::Edge(_) => panic!("an edge inside a range"),
                }
            }
            assert_eq!(at, range.end);
        }
        assert_eq!(self.nodes.in_use(), nodes + self.ranges.len());
        assert_eq!(self.table.len(), live);
        let lanes = (0..self.bins.len() as u32).map(LaneId);
        assert_eq!(lanes.flat_map(|lane| self.holes(lane, 0)).count(), holes);
        for (lane, bins) in self.bins.iter().enumerate() {
            bins.validate(&self.nodes);
            for id in self.holes(LaneId(lane as u32), 0) {
                assert_eq!(self[id].hole().map(|h| h.fence.lane.index()), Some(lane));
            }
        }
    }
}

const BASE: u64 = 1 << 30;

fn take(heap: &mut Heap, hole: NodeId, size: u64) -> NodeId {
    let claimed = heap.claim_front(hole, size);
    heap.commit(claimed, Block::default());
    claimed
}

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Live,
    /// Freed, with the last work that may touch it.
    Free(Fence),
}

struct Model {
    cells: Vec<Cell>,
    passed: [u64; 5],
}

impl Model {
    fn cells(&mut self, extent: Extent) -> &mut [Cell] {
        let unit = |address| ((address - BASE) / ALIGNMENT) as usize;
        &mut self.cells[unit(extent.start)..unit(extent.end)]
    }

    fn unfinished(&self, lane: LaneId) -> Vec<(Extent, u64)> {
        let tick = |cell: &Cell| match *cell {
            Cell::Free(f) if f.lane == lane && f.tick > self.passed[lane.index()] => Some(f.tick),
            _ => None,
        };
        let (mut at, mut runs) = (BASE, Vec::new());
        for run in self
            .cells
            .chunk_by(|a, b| tick(a).is_some() == tick(b).is_some())
        {
            let extent = Extent::at(at, run.len() as u64 * ALIGNMENT);
            runs.extend(run.iter().filter_map(tick).max().map(|tick| (extent, tick)));
            at = extent.end;
        }
        runs
    }

    /// The best of the longest runs of free cells.
    fn best_fit(&self, size: u64) -> Option<u64> {
        let (mut at, mut runs) = (BASE, Vec::new());
        for run in self
            .cells
            .chunk_by(|a, b| (*a == Cell::Live) == (*b == Cell::Live))
        {
            let length = run.len() as u64 * ALIGNMENT;
            if run[0] != Cell::Live && length >= size {
                runs.push((length, at));
            }
            at += length;
        }
        runs.into_iter().min().map(|(_, start)| start)
    }
}

/// Plays random operations on `lanes` streams, and checks every placement.
fn play(seed: u64, lanes: u32, largest: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let range = Extent::at(BASE, 2000 * ALIGNMENT);
    let mut model = Model {
        cells: vec![Cell::Free(Fence::PASSED); 2000],
        passed: [0; 5],
    };
    let (mut heap, mut live) = (Heap::new(0), Vec::new());
    heap.add_range(range, Zone::Large);
    let mut copy = HeapCopy::default();
    for tick in 1..1500 {
        let lane = LaneId(random.u32(2..2 + lanes));
        let size = random.u64(1..=largest) * ALIGNMENT;
        match random.u32(0..if lanes == 1 { 18 } else { 22 }) {
            0..10 => {
                let hole = heap.place_for(size, lane);
                let start = hole.map(|id| heap[id].start);
                assert!(lanes > 1 || start == model.best_fit(size), "seed {seed}");
                let Some(hole) = hole else { continue };
                let (extent, passed) = (Extent::at(heap[hole].start, size), model.passed);
                let is_warm = random.bool() && !heap.is_being_copied();
                match heap.try_take(size, lane, Block::default(), |_, _| is_warm) {
                    Some(start) => assert_eq!(start, extent.start, "seed {seed}"),
                    None => _ = take(&mut heap, hole, size),
                }
                for cell in model.cells(extent) {
                    let safe = |f: Fence| f.lane == lane || f.tick <= passed[f.lane.index()];
                    assert!(
                        matches!(*cell, Cell::Free(fence) if safe(fence)),
                        "seed {seed}"
                    );
                    *cell = Cell::Live;
                }
                live.push(extent);
            }
            10..17 if !live.is_empty() => {
                let extent = live.swap_remove(random.usize(..live.len()));
                let fence = Fence { lane, tick };
                let is_warm = random.bool() && !heap.is_being_copied();
                let admit = |_, _, lanes| is_warm.then_some(fence).filter(|_| lane.index() < lanes);
                if heap.try_free(extent.start, admit).is_none() {
                    let aside = heap.set_aside(heap.find(extent.start).unwrap());
                    heap.free(aside, fence);
                }
                model.cells(extent).fill(Cell::Free(fence));
                assert!(heap.find(extent.start).is_none());
            }
            17 => {
                let Some(hole) = heap.place_for(size, lane) else {
                    continue;
                };
                let (claimed, undo) =
                    heap.claim(hole, Extent::at(heap[hole].extent().end - size, size));
                heap.validate();
                heap.give(claimed, undo);
            }
            18 => {
                let passed = &mut model.passed[lane.index()];
                *passed = random.u64(*passed..tick);
                let passed = *passed;
                heap.settle(lane, passed, usize::MAX);
                if random.bool() {
                    heap.narrow(lane, &model.unfinished(lane));
                    for id in heap.holes(lane, 0) {
                        let waits = |cell: &Cell| matches!(cell, Cell::Free(f) if f.tick > passed);
                        assert!(
                            model.cells(heap[id].extent()).iter().all(waits),
                            "seed {seed}"
                        );
                    }
                }
            }
            19 | 20 => {
                let holes: Vec<_> = heap.holes(lane, size).collect();
                holes.into_iter().for_each(|id| heap.shed(id));
            }
            21 => {
                heap.drop_unused_bins();
                heap.gather(lane, 0, usize::MAX);
                for id in heap.holes(lane, 0) {
                    assert!(
                        ![heap[id].prev, heap[id].next]
                            .iter()
                            .any(|&n| heap[n].is_open_to(lane))
                    );
                }
            }
            _ => {}
        }
        heap.validate();
        if (heap.is_being_copied() || random.u8(..64) == 0) && heap.copy_some(&mut copy, 4) {
            let seen = |id, node: &Node| (id, node.extent(), node.state());
            let real = heap
                .ranges()
                .flat_map(|(_, ids)| ids)
                .map(|id| seen(id, &heap[id]));
            assert!(
                real.eq(copy
                    .ranges()
                    .flat_map(|(_, nodes)| nodes)
                    .map(|(id, node)| seen(id, node))),
                "seed {seed}"
            );
            copy = HeapCopy::default();
        }
    }
    for extent in live {
        let aside = heap.set_aside(heap.find(extent.start).unwrap());
        heap.free(aside, Fence::PASSED);
    }
    (2..2 + lanes).for_each(|lane| _ = heap.settle(LaneId(lane), u64::MAX, usize::MAX));
    let whole = heap
        .place_for(range.size(), LaneId::CLEAN)
        .expect("everything merges again");
    assert_eq!(heap.remove_range(whole).0, range);
    heap.validate();
}

#[test]
fn one_stream_gets_exactly_the_best_fit() {
    (0..24).for_each(|seed| play(seed, 1, [3, 40, 300][seed as usize % 3]));
}

#[test]
fn no_stream_gets_what_another_may_still_touch() {
    (0..24).for_each(|seed| play(seed, 3, [3, 40, 300][seed as usize % 3]));
}

#[test]
fn a_crowded_bin_still_gives_the_best_fit() {
    let (mut heap, mut random) = (Heap::new(0), fastrand::Rng::with_seed(1));
    heap.add_range(Extent::at(BASE, 1 << 44), Zone::Large);
    let mut take = |size| {
        let hole = heap.place_for(size, LaneId::CLEAN).unwrap();
        take(&mut heap, hole, size)
    };
    let size = |units: u64| (1 << 30) + units * ALIGNMENT;
    let pairs = (0..3000).map(|_| (take(size(random.u64(..2000))), take(ALIGNMENT)).0);
    let mut extents: Vec<_> = pairs
        .collect::<Vec<_>>()
        .iter()
        .map(|&id| heap[id].extent())
        .collect();
    for extent in &extents {
        let aside = heap.set_aside(heap.find(extent.start).unwrap());
        heap.free(aside, Fence::PASSED);
    }
    heap.validate();
    extents.sort_by_key(|extent| (extent.size(), extent.start));
    for wanted in (0..1900).map(size) {
        let best = extents
            .iter()
            .find(|extent| extent.size() >= wanted)
            .copied();
        assert_eq!(
            heap.place_for(wanted, LaneId::CLEAN)
                .map(|id| heap[id].extent()),
            best
        );
    }
}
