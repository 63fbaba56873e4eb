//! The books of one arena: a heap on ranges of its own, whose holes go to nobody else.
//!
//! A shared one's graphs run one at a time, so what an ended capture freed is clean for the next.
//! The lanes of its heap are its own, each standing for one [`Key`].

use slab::Slab;

use super::heap::{Heap, NodeId};
use super::order::{Order, Stream, User, Wait};
use super::scratch::{Reach, is_covered};
use crate::Map;
use crate::error::Result;
use crate::extent::Runs;
use crate::fence::{Fence, LaneId, OwnerId, WardId};

/// The heap's first lane that has a user.
const FIRST_LANE: u32 = LaneId::ANY.0 + 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Key {
    /// Under `reuse=stream`: the stream with this handle, in whichever capture, and for good.
    Owner(Stream),
    /// What one of the pool's lanes has freed, until that has passed or its capture has ended.
    Freed(LaneId),
}

pub enum Purpose {
    /// What callers know as an arena.
    Shared,
    /// A ward's blocks. They follow the same rules as the pool's own, and have the pool's owners.
    Ordinary,
    /// One reserved block, and the parts of it that are committed.
    Buffer(Runs),
}

pub struct Arena {
    pub purpose: Purpose,
    pub ward: Option<WardId>,
    pub name: Box<str>,
    /// Counts the pool's arenas, from 1.
    pub number: u64,
    /// What the caller knows it by. None once it is destroyed.
    pub handle: Option<usize>,
    pub heap: Heap,
    /// Live ones, and requests in progress.
    pub blocks: u64,
    /// By the start of each range: how much of it has been used.
    pub reaches: Map<u64, u64>,
    keys: Slab<Key>,
    /// Freed blocks, with their key and tick, that wait for other streams too.
    awaiting: Vec<(NodeId, (Key, u64), Vec<Fence>)>,
    /// The latest tick of each lane whose work may touch it.
    touched: Map<LaneId, u64>,
}

impl Arena {
    pub fn new(purpose: Purpose, name: &str, number: u64, handle: Option<usize>) -> Self {
        Self {
            purpose,
            ward: None,
            name: name.into(),
            number,
            handle,
            heap: Heap::new(0),
            blocks: 0,
            reaches: Map::default(),
            keys: Slab::new(),
            awaiting: Vec::new(),
            touched: Map::default(),
        }
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.purpose, Purpose::Shared)
    }

    /// The pool's lane for each of its own that stands for one.
    pub fn real_lanes(&self) -> Map<LaneId, LaneId> {
        let real = |(at, key): (usize, &Key)| match key {
            Key::Freed(lane) => Some((LaneId(at as u32 + FIRST_LANE), *lane)),
            Key::Owner(_) => None,
        };
        self.keys.iter().filter_map(real).collect()
    }

    /// The freed blocks that are set aside, each with all the fences that it waits for.
    pub fn awaited(&self) -> impl Iterator<Item = (NodeId, Vec<Fence>)> {
        self.awaiting.iter().map(|(aside, (key, tick), others)| {
            let last = match *key {
                Key::Freed(lane) => Some(Fence { lane, tick: *tick }),
                Key::Owner(_) => None,
            };
            (*aside, others.iter().copied().chain(last).collect())
        })
    }

    /// Before the lanes of owners that have gone are retired.
    pub fn rename_fences(&mut self, order: &Order) {
        for (own, lane) in self.real_lanes() {
            let heir = order
                .orphaned(Fence {
                    lane,
                    tick: u64::MAX - 1,
                })
                .lane;
            if heir != lane {
                let heir = self.lane(Key::Freed(heir));
                self.heap.settle(own, order.passed(lane), usize::MAX);
                (self.heap).hand_over(own, u64::MAX, |fence| Fence {
                    lane: heir,
                    ..fence
                });
            }
        }
        for (_, (key, tick), others) in &mut self.awaiting {
            others
                .iter_mut()
                .for_each(|fence| *fence = order.orphaned(*fence));
            if let Key::Freed(lane) = *key {
                *key = Key::Freed(order.orphaned(Fence { lane, tick: *tick }).lane);
            }
        }
        for fence in Vec::from_iter(self.touched()) {
            self.note_touched(order.orphaned(fence), order);
        }
    }

    pub fn size(&self) -> u64 {
        self.reaches.values().sum()
    }

    pub fn lane(&mut self, key: Key) -> LaneId {
        if key == Key::Freed(LaneId::CLEAN) {
            return LaneId::CLEAN;
        }
        let known = self.keys.iter().find(|(_, known)| **known == key);
        let at = known.map(|(at, _)| at);
        LaneId(at.unwrap_or_else(|| self.keys.insert(key)) as u32 + FIRST_LANE)
    }

    /// The stream of a block's owner, which is the number of a lane.
    pub fn stream_of(&self, owner: OwnerId) -> Option<Stream> {
        match self.keys.get(owner.0.checked_sub(FIRST_LANE)? as usize)? {
            Key::Owner(stream) => Some(*stream),
            Key::Freed(_) => None,
        }
    }

    pub fn owners(&self) -> impl Iterator<Item = (OwnerId, Stream)> {
        let ids = self
            .keys
            .iter()
            .map(|(at, _)| OwnerId(at as u32 + FIRST_LANE));
        ids.filter_map(|id| Some((id, self.stream_of(id)?)))
    }

    /// The lane whose holes `user` may have.
    pub fn lane_of(&mut self, user: User, order: &Order) -> LaneId {
        match user.owner {
            owner if owner != OwnerId::NONE && self.is_shared() => LaneId(owner.0),
            _ => self.lane(Key::Freed(order.lane_of(user.identity))),
        }
    }

    pub fn note_touched(&mut self, fence: Fence, order: &Order) {
        if self.touched.len() == self.touched.capacity() {
            (self.touched).retain(|&lane, &mut tick| !order.has_passed(Fence { lane, tick }));
        }
        let tick = self.touched.entry(fence.lane).or_default();
        *tick = fence.tick.max(*tick);
    }

    pub fn touched(&self) -> impl Iterator<Item = Fence> {
        (self.touched.iter()).map(|(&lane, &tick)| Fence { lane, tick })
    }

    /// Frees a set-aside block to `key`, at `tick`, once `others` have passed.
    pub fn free(&mut self, aside: NodeId, (key, tick): (Key, u64), others: Vec<Fence>) {
        if others.is_empty() {
            let lane = self.lane(key);
            self.heap.free(aside, Fence { lane, tick });
        } else {
            self.awaiting.push((aside, (key, tick), others));
        }
    }

    /// Stops waiting for other streams on behalf of any block, as when a checkpoint is restored.
    pub fn forget_awaited(&mut self) {
        for (aside, to, _) in std::mem::take(&mut self.awaiting) {
            self.free(aside, to, Vec::new());
        }
    }

    /// The pool's lanes that some hole or block here waits for.
    fn awaited_lanes(&self) -> Vec<LaneId> {
        let freed = self.keys.iter().filter_map(|(at, key)| match key {
            Key::Freed(lane) if self.heap.has_holes(LaneId(at as u32 + FIRST_LANE)) => Some(*lane),
            _ => None,
        });
        let awaited = self.awaiting.iter().flat_map(|(.., fences)| fences);
        let mut lanes: Vec<_> = freed.chain(awaited.map(|fence| fence.lane)).collect();
        lanes.sort_unstable();
        lanes.dedup();
        lanes
    }

    /// Whether the device has only to go on for more to be free here.
    pub fn awaits_queued_work(&self, own: LaneId, order: &Order) -> bool {
        let is_queued = |lane| matches!(order.lane_wait(lane), Wait::Queued | Wait::Unfenced);
        (self.awaited_lanes().into_iter()).any(|lane| lane != own && is_queued(lane))
    }

    /// Gives `user` all that it may have by now. While a claim is pending no lane is given up.
    pub fn recover(
        &mut self,
        user: User,
        (mut behind, reach): (Vec<Fence>, Reach),
        order: &mut Order,
        has_pending: bool,
    ) -> Result<()> {
        let (own, freer) = (self.lane_of(user, order), order.lane_of(user.identity));
        let mut done = Vec::new();
        order.next_round();
        for lane in self.awaited_lanes() {
            order.poll(lane, freer)?;
            let capture = order.capture_of(lane).filter(|_| self.is_shared());
            let has_ended = capture.is_some_and(|capture| !order.is_in_progress(capture));
            let tick = if has_ended {
                u64::MAX
            } else {
                order.passed(lane)
            };
            done.push(Fence { lane, tick });
        }
        let (others, tick) = (behind.clone(), order.now());
        behind.push(Fence { lane: freer, tick });

        for (aside, (key, freed_at), mut fences) in std::mem::take(&mut self.awaiting) {
            fences.retain(|&fence| !is_covered(fence, &done));
            let is_ours = match key {
                Key::Owner(_) => self.lane(key) == own,
                Key::Freed(lane) => is_covered(
                    Fence {
                        lane,
                        tick: freed_at,
                    },
                    &behind,
                ),
            };
            match is_ours && user.is_capturing && fences.iter().all(|&f| is_covered(f, &behind)) {
                true => drop(self.heap.free(aside, Fence { lane: own, tick })),
                false => self.free(aside, (key, freed_at), fences),
            }
        }
        for fence in done {
            let lane = self.lane(Key::Freed(fence.lane));
            if lane != own && lane != LaneId::CLEAN {
                self.heap.settle(lane, fence.tick, usize::MAX);
            }
        }
        for fence in others {
            let lane = self.lane(Key::Freed(fence.lane));
            (self.heap).hand_over(lane, fence.tick, |_| Fence { lane: own, tick });
        }
        for lane in reach.lanes {
            let lane = self.lane(Key::Freed(lane));
            (self.heap).hand_over_parts(lane, &reach.runs, Fence { lane: own, tick });
        }
        self.shed(own);
        let is_used = |at: usize, heap: &Heap| {
            let lane = LaneId(at as u32 + FIRST_LANE);
            has_pending || lane == own || heap.has_holes(lane)
        };
        (self.keys).retain(|at, key| matches!(key, Key::Owner(_)) || is_used(at, &self.heap));
        Ok(())
    }

    /// Leaves the other lanes only what they may still touch.
    fn shed(&mut self, own: LaneId) {
        let lanes = (self.keys.iter()).map(|(at, _)| LaneId(at as u32 + FIRST_LANE));
        let others = lanes.filter(|&lane| lane != own);
        let holes: Vec<_> = others.flat_map(|lane| self.heap.holes(lane, 0)).collect();
        holes.into_iter().for_each(|hole| self.heap.shed(hole));
        self.heap.gather(own, 0, usize::MAX);
    }
}
