//! The lock protocol under `shuttle`: the real pools and locks, on a mock card whose streams lag.
//! Threads may switch at each lock, unlock and memory call. A deadlock shows as a schedule that never ends.

mod card;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use card::Card;
use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{FailurePersistence, MaxSteps, Runner};

use super::create::Site;
use super::{Config, Pool, Wishes, destroy, device_stats};
use crate::backing::Backing;
use crate::cuda::stream::Stream;
use crate::device_name::DeviceName;
use crate::error::{Kind, Result};
use crate::extent::{Extent, GRANULE};
use crate::os::schedule;
use crate::own_process;

const DEVICE: DeviceName = DeviceName::Cuda(0);

/// Half of the schedules are random, and half have few switches, at random places.
fn explore(scenario: fn()) {
    let setting = |name, default| std::env::var(name).map_or(default, |n| n.parse().unwrap());
    let (seed, each) = (setting("SEED", 1), setting("SCHEDULES", 2000) as usize / 2);
    let mut config = shuttle::Config::new();
    config.max_steps = MaxSteps::FailAfter(5_000_000);
    config.stack_size = 1 << 18;
    config.failure_persistence = FailurePersistence::None;
    schedule::explore(|| {
        Runner::new(RandomScheduler::new_from_seed(seed, each), config.clone()).run(scenario);
        Runner::new(PctScheduler::new_from_seed(seed, 4, each), config).run(scenario);
    });
}

/// The devices are the process's, and another test's thread would hold their locks out of turn.
macro_rules! scenario {
    ($(#[$doc:meta])* fn $name:ident() $body:block) => {
        $(#[$doc])*
        #[test]
        fn $name() {
            own_process::run(module_path!(), stringify!($name), || explore(|| $body));
        }
    };
}

fn coin() -> bool {
    thread_rng().r#gen()
}

fn together(threads: &[&(dyn Fn() + Sync)]) {
    shuttle::thread::scope(|scope| {
        for thread in threads {
            scope.spawn(thread);
        }
    });
}

/// A pool, and the card that checks its blocks. Sizes are in granules.
#[derive(Clone)]
struct Client {
    pool: Arc<Pool>,
    card: Card,
}

impl Client {
    fn new(card: &Card, is_paged: bool, limit: Option<u64>) -> Self {
        let options = limit.map_or(String::new(), |limit| format!("limit={}", limit * GRANULE));
        let config = Config::read(DeviceName::Virtual, &options).unwrap();
        let backing = match is_paged {
            true => Backing::pages(card.clone()),
            false => Backing::segments(card.clone()),
        };
        let bytes = card.state().capacity;
        let site = Site {
            device: DEVICE,
            bytes,
            context: None,
            streams: Some(card.device().streams()),
        };
        let pool = Pool::assemble(site, backing, &config).unwrap();
        let card = card.clone();
        Self { pool, card }
    }

    fn try_take(&self, granules: u64) -> Result<Extent> {
        self.take_on(granules, Stream::LEGACY, Wishes::default())
    }

    fn take_on(&self, granules: u64, stream: Stream, wishes: Wishes) -> Result<Extent> {
        let size = granules * GRANULE;
        let block = Extent::at(self.pool.alloc(size, stream, wishes)?, size);
        let queue = self.card.device().work(stream).queue;
        self.card.state().note_live(block, queue);
        Ok(block)
    }

    /// Takes each in turn on `stream`, and frees it on `freer` with a kernel queued on it.
    fn compute(&self, sizes: &[u64], stream: Stream, freer: Stream) {
        let mut wishes = Wishes::default();
        wishes.terms.stays_on_stream = freer == Stream::OWN;
        for &size in sizes {
            let block = self.take_on(size, stream, wishes).unwrap();
            let work = self.card.device().launch(stream);
            self.card.state().note_dead(block, Some(work));
            self.pool.free(block.start, freer).unwrap();
        }
    }

    fn take(&self, granules: u64) -> Extent {
        self.try_take(granules).unwrap()
    }

    fn give(&self, block: Extent) {
        self.card.state().note_dead(block, None);
        self.pool.free(block.start, Stream::LEGACY).unwrap();
    }

    /// Takes and gives each in turn. Says whether all were had.
    fn try_borrow(&self, sizes: &[u64]) -> bool {
        let blocks = sizes.iter().filter_map(|&size| self.try_take(size).ok());
        blocks.map(|block| self.give(block)).count() == sizes.len()
    }

    fn borrow(&self, sizes: &[u64]) {
        sizes.iter().for_each(|&size| self.give(self.take(size)));
    }

    /// Leaves idle pages with aliases, and a live block between their addresses.
    fn fragment(&self) -> Extent {
        let (hole, wall) = (self.take(2), self.take(1));
        self.give(hole);
        self.borrow(&[4]);
        wall
    }

    fn reserved(&self) -> u64 {
        self.pool.stats().0.reserved.now
    }

    fn destroy(&self) {
        self.pool.books.lock().space.validate();
        destroy(Arc::as_ptr(&self.pool)).unwrap();
    }
}

/// Checks the figures against the card, and that nothing is left after the pools.
fn finish(card: &Card, clients: &[&Client]) {
    card.state().fails_one_in = None;
    let reserved: u64 = clients.iter().map(|client| client.reserved()).sum();
    let (device, _) = device_stats(DEVICE).unwrap();
    let used = card.state().used();
    assert_eq!([reserved, device.reserved.now], [used; 2]);
    assert_eq!(device.allocated.now, 0);
    clients.iter().for_each(|client| client.destroy());
    assert!(card.state().is_empty());
}

scenario! {
    fn requests_that_fit_together_succeed_beside_a_trim() {
        let card = Card::new(64);
        let client = Client::new(&card, true, Some(6));
        let wall = client.fragment();
        together(&[
            &|| client.borrow(&[3, 1, 3]),
            &|| client.borrow(&[2, 1, 2]),
            &|| client.pool.trim(3 * GRANULE).unwrap(),
            &|| assert!(client.pool.available().unwrap() <= 5 * GRANULE),
        ]);
        assert!(client.pool.stats().0.reserved.peak <= 6 * GRANULE);
        client.give(wall);
        finish(&card, &[&client]);
    }
}

scenario! {
    fn streams_of_every_kind_share_a_tight_pool_and_never_meet() {
        let card = Card::new(64);
        let client = Client::new(&card, true, Some(7));
        let [plain, attached, owner] = [16, 32, 48].map(Stream::from_handle);
        client.pool.attach(attached).unwrap();
        together(&[
            &|| client.compute(&[2, 1, 2], Stream::LEGACY, Stream::LEGACY),
            &|| client.compute(&[1, 2, 2], plain, if coin() { plain } else { Stream::ANY }),
            &|| client.compute(&[2, 1], attached, attached),
            &|| client.compute(&[1, 1], owner, Stream::OWN),
            &|| (0..4).for_each(|pick| (card.device().step(pick), schedule::switch()).0),
        ]);
        finish(&card, &[&client]);
    }
}

scenario! {
    fn a_sibling_or_a_trim_takes_no_memory_that_a_kernel_uses() {
        let card = Card::new(6);
        let [first, second] = [(); 2].map(|()| Client::new(&card, coin(), None));
        let [left, right] = [16, 32].map(Stream::from_handle);
        together(&[
            &|| first.compute(&[3, 3], left, if coin() { left } else { Stream::OWN }),
            &|| second.compute(&[1, 3, 2], right, right),
            &|| first.pool.trim(0).unwrap(),
        ]);
        finish(&card, &[&first, &second]);
    }
}

scenario! {
    fn a_failed_call_is_rolled_back_while_others_go_on() {
        let card = Card::new(64);
        let client = Client::new(&card, coin(), Some(7));
        let wall = client.fragment();
        card.state().fails_one_in = Some(5);
        together(&[
            &|| _ = client.try_borrow(&[3, 1, 3]),
            &|| _ = client.try_borrow(&[2, 1, 2]),
            &|| _ = client.pool.trim(0),
        ]);
        card.state().fails_one_in = None;
        client.give(wall);
        client.borrow(&[7]);
        finish(&card, &[&client]);
    }
}

scenario! {
    fn siblings_take_each_others_idle_memory() {
        let card = Card::new(6);
        let [first, second] = [(); 2].map(|()| Client::new(&card, coin(), None));
        first.borrow(&[3]);
        together(&[
            &|| first.borrow(&[3, 3]),
            &|| second.borrow(&[1, 3, 2]),
            &|| second.pool.trim(0).unwrap(),
        ]);
        together(&[&|| first.borrow(&[6]), &|| second.pool.trim(0).unwrap()]);
        finish(&card, &[&first, &second]);
    }
}

scenario! {
    fn a_sibling_may_come_and_go_while_its_memory_is_taken() {
        let card = Card::new(6);
        let [stays, goes] = [(); 2].map(|()| Client::new(&card, coin(), None));
        goes.borrow(&[6]);
        together(&[&|| stays.borrow(&[4]), &|| goes.destroy(), &|| {
            let comes = Client::new(&card, coin(), None);
            comes.borrow(&[2]);
            comes.destroy();
        }]);
        super::reap();
        finish(&card, &[&stays]);
    }
}

scenario! {
    fn a_lowered_limit_holds_from_the_moment_that_it_is_set() {
        let card = Card::new(64);
        let client = Client::new(&card, coin(), None);
        client.borrow(&[4]);
        let lower = |granules| match client.pool.set_limit(granules * GRANULE) {
            Ok(()) => {
                let (stats, limit) = client.pool.stats();
                assert!(stats.reserved.now <= limit.max(3 * GRANULE));
            }
            Err(error) => assert_eq!(error.kind(), Kind::WrongState),
        };
        together(&[&|| _ = client.try_borrow(&[2, 5, 1]), &|| lower(3), &|| lower(2)]);
        let (stats, limit) = client.pool.stats();
        assert!(stats.reserved.now <= limit, "{stats:?} under a limit of {limit}");
        finish(&card, &[&client]);
    }
}

scenario! {
    fn a_stalled_memory_call_holds_up_no_warm_request() {
        let card = Card::new(64);
        let client = Client::new(&card, coin(), None);
        let warm = client.take(1);
        card.state().is_stalled = true;
        together(&[&|| client.borrow(&[4]), &|| {
            while card.state().stalled_calls == 0 {
                schedule::pause();
            }
            client.give(warm);
            client.borrow(&[1]);
            client.pool.summary();
            card.state().is_stalled = false;
        }]);
        finish(&card, &[&client]);
    }
}

scenario! {
    fn a_handler_may_call_the_pool_and_is_not_run_once_removed() {
        let card = Card::new(64);
        let client = Client::new(&card, coin(), Some(4));
        let ballast = Arc::new(std::sync::Mutex::new(vec![client.take(2), client.take(2)]));
        let is_removed = Arc::new(AtomicBool::new(false));
        let (own, spare, removed) = (client.clone(), ballast.clone(), is_removed.clone());
        client.pool.set_handler(Some(Arc::new(move |_| {
            let block = spare.lock().unwrap().pop();
            block.into_iter().for_each(|block| own.give(block));
            own.pool.trim(0).unwrap();
            assert!(!own.try_borrow(&[5]));
            assert!(!removed.load(SeqCst));
            true
        })));
        let request = || _ = client.try_borrow(&[2]);
        together(&[&request, &request, &|| {
            client.pool.set_handler(None);
            is_removed.store(true, SeqCst);
        }]);
        let left = std::mem::take(&mut *ballast.lock().unwrap());
        left.into_iter().for_each(|block| client.give(block));
        finish(&card, &[&client]);
    }
}

scenario! {
    fn handlers_that_remove_themselves_do_not_wait_for_each_other() {
        let card = Card::new(64);
        let client = Client::new(&card, true, Some(1));
        let runs = Arc::new(AtomicU32::new(0));
        let (own, counted) = (client.clone(), runs.clone());
        client.pool.set_handler(Some(Arc::new(move |_| {
            counted.fetch_add(1, SeqCst);
            own.pool.set_handler(None);
            true
        })));
        let request = || assert!(!client.try_borrow(&[2]));
        together(&[&request, &request, &request]);
        assert!((1..=3).contains(&runs.load(SeqCst)));
        assert_eq!(client.pool.stats().0.counts.ooms, 3);
        finish(&card, &[&client]);
    }
}

#[test]
fn a_bug_in_a_sibling_stops_the_sibling_and_not_the_caller() {
    let name = "a_bug_in_a_sibling_stops_the_sibling_and_not_the_caller";
    own_process::run(module_path!(), name, || {
        for is_paged in [false, true] {
            let card = Card::new(6);
            let [caller, sibling] = [(); 2].map(|()| Client::new(&card, is_paged, None));
            sibling.borrow(&[4]);
            card.state().has_bug = true;
            assert_eq!(caller.try_take(4).unwrap_err().kind(), Kind::OutOfMemory);
            assert!(caller.pool.is_usable() && !sibling.pool.is_usable());
            destroy(Arc::as_ptr(&sibling.pool)).unwrap();
            caller.borrow(&[6]);
            finish(&card, &[&caller]);
        }
    });
}

#[test]
fn a_bug_in_destroy_stops_the_pool_and_the_next_destroy_ends_it() {
    let name = "a_bug_in_destroy_stops_the_pool_and_the_next_destroy_ends_it";
    own_process::run(module_path!(), name, || {
        let card = Card::new(6);
        let client = Client::new(&card, true, None);
        client.give(client.fragment());
        card.state().has_bug = true;
        let end = std::panic::AssertUnwindSafe(|| destroy(Arc::as_ptr(&client.pool)));
        assert!(std::panic::catch_unwind(end).is_err() && !client.pool.is_usable());
        destroy(Arc::as_ptr(&client.pool)).unwrap();
        finish(&card, &[]);
    });
}
