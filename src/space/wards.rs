//! Tags that are set apart. Each has a *ward*: arenas whose pages hold nobody else's blocks, and so
//! can all go at once. One takes its ordinary blocks, and each shared arena that it uses has a *twin*.

use super::Space;
use super::arena::{Arena, Purpose};
use super::filling::Wanted;
use super::frees::Live;
use super::heap::State;
use super::order::User;
use super::pages::{Idle, Plan};
use crate::Map;
use crate::error::{Error, Result};
use crate::extent::{Extent, GRANULE, Runs};
use crate::fence::{ArenaId, Fence, LaneId, WardId};
use crate::text::quoted;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rest {
    Awake,
    /// Its contents are being saved. It takes no requests, but its blocks still count.
    Drowsy,
    Asleep,
}

struct Ward {
    tag: Box<[u8]>,
    rest: Rest,
    ordinary: ArenaId,
}

#[derive(Default)]
pub struct Wards {
    all: Vec<Ward>,
    by_tag: std::collections::HashMap<Box<[u8]>, WardId>,
    twins: Map<(ArenaId, WardId), ArenaId>,
    /// Twins that have ended but for their graphs.
    kept: Vec<ArenaId>,
}

impl Wards {
    pub(super) fn twins_of(&self, id: ArenaId) -> impl Iterator<Item = ArenaId> {
        let own = self.twins.iter().filter(move |((of, _), _)| *of == id);
        own.map(|(_, &twin)| twin)
    }

    pub(super) fn take_twins_of(&mut self, id: ArenaId) -> Vec<ArenaId> {
        let own = self.twins.extract_if(|(of, _), _| *of == id);
        own.map(|(_, twin)| twin).collect()
    }

    pub(super) fn keep_for_graphs(&mut self, id: ArenaId) {
        self.kept.push(id);
    }

    pub(super) fn rest_of(&self, arena: &Arena) -> Rest {
        arena
            .ward
            .map_or(Rest::Awake, |ward| self.all[ward.0 as usize].rest)
    }

    #[inline(never)]
    fn find(&self, mut tag: &[u8]) -> Option<WardId> {
        loop {
            if let Some(&ward) = self.by_tag.get(tag) {
                return Some(ward);
            }
            tag = &tag[..tag.iter().rposition(|&byte| byte == b'/')?];
        }
    }
}

impl Space {
    /// The innermost that `tag` is in.
    #[inline(always)]
    pub fn ward_of(&self, tag: &[u8]) -> Option<WardId> {
        (!self.wards.all.is_empty()).then(|| self.wards.find(tag))?
    }

    /// A tag under one that sleeps starts out asleep.
    pub fn set_apart(&mut self, tag: &[u8]) {
        if !self.wards.by_tag.contains_key(tag) {
            let rest = self
                .ward_of(tag)
                .map_or(Rest::Awake, |outer| self.rest(outer));
            let id = WardId(self.wards.all.len() as u32);
            let ordinary = self.add_arena_for(Purpose::Ordinary, "", None);
            let arena = self.arenas.get_mut(ordinary);
            (arena.ward, arena.blocks) = (Some(id), 1);
            self.wards.all.push(Ward {
                tag: tag.into(),
                rest,
                ordinary,
            });
            self.wards.by_tag.insert(tag.into(), id);
        }
    }

    /// Its own, and those of the tags below it.
    pub fn wards_under(&self, tag: &[u8]) -> Vec<WardId> {
        let is_under = |ward: &Ward| matches!(ward.tag.strip_prefix(tag), Some([] | [b'/', ..]));
        let all = (0..).map(WardId).zip(&self.wards.all);
        all.filter(|(_, ward)| is_under(ward))
            .map(|(id, _)| id)
            .collect()
    }

    pub fn rest(&self, ward: WardId) -> Rest {
        self.wards.all[ward.0 as usize].rest
    }

    pub fn set_rest(&mut self, ward: WardId, rest: Rest) {
        self.wards.all[ward.0 as usize].rest = rest;
    }

    pub fn has_sleepers(&self) -> bool {
        self.wards.all.iter().any(|ward| ward.rest != Rest::Awake)
    }

    #[inline]
    pub fn is_asleep(&self, live: Live) -> bool {
        (live.arena).is_some_and(|id| self.wards.rest_of(self.arenas.get(id)) == Rest::Asleep)
    }

    pub(super) fn check_awake(&self, id: ArenaId) -> Result<()> {
        self.check_ward(self.arenas.get(id).ward)
    }

    pub fn check_ward(&self, ward: Option<WardId>) -> Result<()> {
        match ward.map(|ward| &self.wards.all[ward.0 as usize]) {
            Some(ward) if ward.rest != Rest::Awake => Err(Error::wrong_state(format_args!(
                "the tag {} is asleep; wake it first",
                quoted(&ward.tag)
            ))),
            _ => Ok(()),
        }
    }

    /// Counts a request among the blocks of the ward's ordinary arena.
    pub(super) fn enter_ward(&mut self, ward: WardId) -> ArenaId {
        let id = self.wards.all[ward.0 as usize].ordinary;
        self.arenas.get_mut(id).blocks += 1;
        id
    }

    /// What stands for a shared arena under `tag`.
    pub fn twin_for(&mut self, id: ArenaId, tag: &[u8]) -> ArenaId {
        let Some(ward) = self.ward_of(tag) else {
            return id;
        };
        if !self.wards.twins.contains_key(&(id, ward)) {
            let (name, handle) = (self.arenas.get(id).name.clone(), self.arenas.get(id).handle);
            let twin = self.add_arena_for(Purpose::Shared, &name, handle);
            self.arenas.get_mut(twin).ward = Some(ward);
            self.wards.twins.insert((id, ward), twin);
        }
        self.wards.twins[&(id, ward)]
    }

    /// For a pool with no blocks and no open arena.
    pub fn end_wards(&mut self) {
        self.arenas.iter_mut().for_each(|arena| arena.ward = None);
        self.end_kept_twins();
        for ward in std::mem::take(&mut self.wards).all {
            self.leave_arena(ward.ordinary);
        }
    }

    /// Those whose graphs have gone.
    pub(super) fn end_kept_twins(&mut self) {
        let had_news = self.take_news_of_arenas();
        for id in std::mem::take(&mut self.wards.kept) {
            self.arenas.get_mut(id).blocks += 1;
            self.leave_arena(id);
        }
        self.arenas.has_just_ended = had_news;
    }

    /// Lets the pages of the wards' finished holes serve anywhere.
    pub(super) fn recover_wards(&mut self) -> Result<()> {
        let idle = Idle {
            fence: Fence::PASSED,
            since: self.order.now(),
        };
        for ward in &self.wards.all {
            let arena = self.arenas.get_mut(ward.ordinary);
            arena.recover(
                User::NOBODY,
                Default::default(),
                &mut self.order,
                self.pages.is_planned(),
            )?;
            for hole in arena.heap.holes(LaneId::CLEAN, GRANULE) {
                let extent = arena.heap[hole].extent();
                self.pages.mark_idle(extent, extent, |_| idle);
            }
        }
        Ok(())
    }

    fn arenas_of(&self, ward: WardId) -> impl Iterator<Item = &Arena> {
        self.arenas
            .iter()
            .filter(move |arena| arena.ward == Some(ward))
    }

    /// The granules that its blocks and its graphs use, on a device that has finished all its work.
    pub fn memory_of(&self, ward: WardId) -> Vec<Wanted> {
        let mut all = Vec::new();
        for arena in self.arenas_of(ward) {
            let used: Vec<_> = match &arena.purpose {
                Purpose::Buffer(committed) => committed.iter().collect(),
                Purpose::Shared => (arena.reaches.iter())
                    .map(|(&start, &reach)| Extent::at(start, reach))
                    .collect(),
                Purpose::Ordinary => {
                    let nodes = arena.heap.ranges().flat_map(|(_, nodes)| nodes);
                    let live =
                        nodes.filter(|&id| matches!(arena.heap[id].state(), State::Live(..)));
                    let kept = self.kept_in(arena).into_iter().map(|(extent, _)| extent);
                    live.map(|id| arena.heap[id].extent()).chain(kept).collect()
                }
            };
            let is_granular = matches!(arena.purpose, Purpose::Buffer(_));
            for (range, _) in arena.heap.ranges() {
                let own = used
                    .iter()
                    .filter(|extent| !extent.is_empty() && range.covers(**extent));
                let runs = merged(own.map(|extent| extent.in_granules()).collect());
                all.extend(runs.into_iter().map(|extent| Wanted {
                    extent,
                    is_granular,
                }));
            }
        }
        all
    }

    pub fn plan_emptying(&mut self, wards: &[WardId]) -> Plan {
        let ranges: Vec<_> = wards
            .iter()
            .flat_map(|&ward| self.addresses_in(ward))
            .collect();
        self.pages.plan_clearing(&ranges)
    }

    pub fn addresses_in(&self, ward: WardId) -> Vec<Extent> {
        let ranges = self.arenas_of(ward).flat_map(|arena| arena.heap.ranges());
        ranges.map(|(range, _)| range).collect()
    }
}

fn merged(extents: Vec<Extent>) -> Vec<Extent> {
    let mut all = Runs::default();
    extents.into_iter().for_each(|extent| _ = all.add(extent));
    all.iter().collect()
}
