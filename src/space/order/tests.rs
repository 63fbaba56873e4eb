//! Stream order against a naive model: a list of every fence, with the work that it stands for.

use super::model::{Device, Work};
use super::*;

impl Order {
    pub fn validate(&self) {
        let lanes = (0..).map(LaneId).zip(&self.lanes).skip(1);
        for (id, lane) in lanes {
            assert!(lane.settled <= lane.passed && lane.passed <= lane.last);
            assert!(lane.last <= self.clock);
            let ticks = lane.marks.iter().map(|mark| mark.tick);
            assert!(ticks.clone().is_sorted() && ticks.clone().all(|tick| tick > lane.passed));
            assert!(lane.marks.is_empty() || lane.context().is_some());
            assert!(!matches!(lane.kind, LaneKind::Eager(_)) || lane.recorded() == lane.last);
            let places = self.listed().filter(|&listed| listed == id).count();
            assert_eq!(places, usize::from(lane.listed));
            assert!(lane.listed || lane.settled == lane.last && lane.waiting.is_empty());
            let is_unused = matches!(lane.kind, LaneKind::Finished);
            assert_eq!(is_unused, self.unused.contains(&id));
            let is_known = self.by_identity.get(&lane.identity) == Some(&id);
            assert_eq!(is_known, lane.identity != Identity::Nobody);
            if let Identity::Owner(owner) = lane.identity {
                assert_eq!(self.owners.lane(owner), id);
            }
        }
        for (identity, lane) in &self.by_identity {
            assert_eq!(self.lanes[lane.index()].identity, *identity);
        }
        for stream in self.attached.streams() {
            let lane = &self.lanes[self.attached.get(stream).unwrap().index()];
            assert!(matches!(lane.kind, LaneKind::Lazy(_, own) if own == stream));
        }
    }
}

struct Run {
    order: Order,
    device: Device,
    random: fastrand::Rng,
    /// Each live block's owner, and the work that uses it.
    live: Vec<(OwnerId, Stream, Work)>,
    fences: Vec<(Fences, Work)>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let device = Device::default();
        let memory = Memory {
            is_pinned: false,
            dies_at_reset: false,
            stays_on_stream: false,
        };
        Self {
            order: Order::new(device.streams(), memory).unwrap(),
            device,
            random: fastrand::Rng::with_seed(seed),
            live: Vec::new(),
            fences: Vec::new(),
        }
    }

    fn stream(&mut self) -> Stream {
        Stream::from_handle(self.random.usize(..5) * 16)
    }

    /// Under `reuse=stream`, a stream that the pool is never told of uses the block.
    fn allocate(&mut self) {
        let (stream, stays_on_stream) = (self.stream(), self.random.u8(..4) == 0);
        let terms = Terms {
            stays_on_stream,
            is_vouched: false,
        };
        let owner = self.order.user(stream, terms).unwrap().owner;
        let (freer, user) = match self.random.u8(..8) {
            _ if stays_on_stream => (Stream::OWN, self.stream()),
            0 => (Stream::ANY, self.stream()),
            _ => (stream, stream),
        };
        self.live.push((owner, freer, self.device.launch(user)));
    }

    fn free(&mut self, at: usize) {
        let (owner, stream, work) = self.live.swap_remove(at);
        let origin = Origin {
            extent: Extent::at(0, 1 << self.random.u32(9..24)),
            owner,
            graph: None,
            is_in_arena: false,
        };
        let fences = self.order.fences(stream, origin).unwrap();
        self.order.note_free(origin.extent, fences.first);
        self.order.disown(owner);
        self.fences.push((fences, work));
    }

    /// As a space does: polls, hands abandoned lanes over, and retires those that are done.
    fn visit_lanes(&mut self) {
        self.order.next_round();
        self.order.poll_all(LaneId::CLEAN).unwrap();
        let abandoned = self.order.take_abandoned();
        for (fences, _) in &mut self.fences {
            fences.first = self.order.orphaned(fences.first);
        }
        (abandoned.into_iter()).for_each(|(lane, _)| self.order.retire_abandoned(lane, 0));
        for lane in self.order.listed().collect::<Vec<_>>() {
            self.order.newly_passed(lane);
            self.order.keep_recent_frees(lane);
            self.order.rotate();
        }
    }

    fn synchronize(&mut self) {
        let (barrier, tick) = (self.order.barrier().unwrap().unwrap(), self.order.now());
        assert!(barrier.wait().unwrap());
        // Another thread's free comes in before the pool hears of it.
        self.allocate();
        self.free(self.live.len() - 1);
        self.order.synchronized(tick);
    }

    fn replace_a_stream(&mut self) {
        let stream = self.stream();
        if stream == Stream::LEGACY {
            return;
        }
        while let Some(at) = self.live.iter().position(|live| live.1 == stream) {
            self.free(at);
        }
        let _ = self.order.detach(stream);
        self.device.destroy(stream);
    }

    fn step(&mut self) {
        match self.random.u8(..32) {
            0..8 => self.allocate(),
            8..17 if !self.live.is_empty() => {
                let at = self.random.usize(..self.live.len());
                self.free(at);
            }
            17..20 => self.visit_lanes(),
            20 => self.replace_a_stream(),
            21 => {
                let stream = self.stream();
                self.order.attach(stream).unwrap();
            }
            22 => self.order.fence_legacy().unwrap(),
            23 if self.random.u8(..4) == 0 => self.synchronize(),
            _ => self.device.step(self.random.usize(..)),
        }
    }

    fn has_passed(&self, fences: Fences) -> bool {
        fences.all().all(|fence| self.order.has_passed(fence))
    }
}

#[test]
fn a_fence_never_passes_before_its_work_and_always_does_after() {
    for seed in 0..200 {
        let mut run = Run::new(seed);
        for _ in 0..400 {
            run.step();
            run.order.validate();
            for &(fences, work) in &run.fences {
                let is_early = run.has_passed(fences) && !run.device.is_finished(work);
                assert!(!is_early, "seed {seed}");
            }
        }
        run.device.finish();
        run.visit_lanes();
        for &(fences, _) in &run.fences {
            let wait = run.order.wait(fences.first);
            assert!(
                matches!(wait, Wait::Passed | Wait::AnyStream),
                "seed {seed}"
            );
        }
        run.order.synchronized(run.order.now());
        assert!(run.fences.iter().all(|&(fences, _)| run.has_passed(fences)));
    }
}
