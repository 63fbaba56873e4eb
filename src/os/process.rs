//! The life of the host process: its exit, and which locks must be at rest when it forks.

use std::cell::{Cell, UnsafeCell};
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Weak};

use super::lock::{Guard, Holdable, Lock};

pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the library is never unloaded, so the handler's code stays.
    unsafe { libc::atexit(handler) };
}

pub fn in_forked_child(handler: extern "C" fn()) {
    // SAFETY: the library is never unloaded, so the handler's code stays.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}

/// Whether this code is in `libweir.so`, and not linked into something else, whatever its name.
pub fn is_shared_library() -> bool {
    let object_of = |address: *const c_void| {
        // SAFETY: zeroes are a valid `Dl_info`, and `dladdr` takes any address.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(address, &mut info) != 0).then_some(info.dli_fbase)
        }
    };
    // SAFETY: C strings. Nothing is loaded, and the handle is closed after its last use.
    unsafe {
        let library = libc::dlopen(
            c"libweir.so.0".as_ptr(),
            libc::RTLD_NOLOAD | libc::RTLD_LAZY,
        );
        if library.is_null() {
            libc::dlerror();
            return false;
        }
        let theirs = object_of(libc::dlsym(library, c"weir_version".as_ptr()));
        libc::dlclose(library);
        theirs.is_some() && theirs == object_of(is_shared_library as *const c_void)
    }
}

/// Whether this process was forked and has run no `exec` since, even before Weir was loaded.
pub fn was_forked() -> bool {
    const PF_FORKNOEXEC: u64 = 0x40;
    let stat = std::fs::read("/proc/self/stat").unwrap_or_default();
    let stat = String::from_utf8_lossy(&stat);
    // The flags are the seventh field after the command, which may hold anything.
    let flags = stat
        .rsplit(')')
        .next()
        .and_then(|rest| rest.split_whitespace().nth(6));
    flags.is_some_and(|flags| {
        flags
            .parse()
            .is_ok_and(|flags: u64| flags & PF_FORKNOEXEC != 0)
    })
}

/// Tells the live threads apart. The thread that forks keeps its number in the child.
#[inline]
pub fn thread_key() -> usize {
    #[cfg(test)]
    if let Some(thread) = super::schedule::thread() {
        return thread;
    }
    // SAFETY: no preconditions.
    unsafe { libc::pthread_self() as usize }
}

/// The kernel's number for this thread, as `top` and debuggers show it.
pub fn thread_id() -> u32 {
    // SAFETY: no preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// Something that a forked child goes on using.
pub trait ForkSafe: Send + Sync {
    /// Visits the locks to hold across a fork, outermost first, and the same ones each time.
    /// No holder of one may be inside the driver, or waiting for a lock of an older watched object.
    fn locks(&self, visit: &mut dyn FnMut(&dyn Holdable));

    /// Runs in the child, alone, once all locks are free again.
    fn forked(&self) {}
}

static WATCHED: Lock<Vec<Weak<dyn ForkSafe>>> = Lock::new(Vec::new());

type Paused = (
    Guard<'static, Vec<Weak<dyn ForkSafe>>>,
    Vec<Arc<dyn ForkSafe>>,
);

thread_local! {
    // Without a destructor, so that an exiting thread can still fork.
    static PAUSED: ManuallyDrop<Cell<Option<Paused>>> = const { ManuallyDrop::new(Cell::new(None)) };
}

/// Keeps `object` usable across forks for as long as it lives. Call it with no watched lock held.
pub fn watch(object: Weak<dyn ForkSafe>) {
    watch_forks();
    let mut watched = WATCHED.lock();
    if watched.len() == watched.capacity() {
        watched.retain(|object| object.strong_count() > 0);
    }
    watched.push(object);
}

/// `watch`, for an object that stands for statics.
pub fn watch_for_good(object: impl ForkSafe + 'static) {
    let object: Arc<dyn ForkSafe> = Arc::new(object);
    watch(Arc::downgrade(&object));
    std::mem::forget(object);
}

fn watch_forks() {
    static ONCE: Once = Once::new();
    extern "C" fn register() {
        // SAFETY: the library is never unloaded, so the handlers' code stays.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    }
    ONCE.run(register);
}

extern "C" fn before_fork() {
    let watched = WATCHED.lock();
    let objects: Vec<_> = watched.iter().filter_map(Weak::upgrade).collect();
    for object in &objects {
        object.locks(&mut |lock| lock.hold());
    }
    PAUSED.with(|paused| paused.set(Some((watched, objects))));
}

fn resume() -> Vec<Arc<dyn ForkSafe>> {
    let Some((_watched, objects)) = PAUSED.with(|paused| paused.take()) else {
        return Vec::new();
    };
    for object in &objects {
        // SAFETY: `before_fork` held these same locks on this thread.
        object.locks(&mut |lock| unsafe { lock.release() });
    }
    objects
}

extern "C" fn in_parent() {
    resume();
}

extern "C" fn in_child() {
    resume().iter().for_each(|object| object.forked());
}

/// `pthread_once`, which unlike Rust's `Once` starts over in a child forked halfway through.
pub struct Once(UnsafeCell<libc::pthread_once_t>);

// SAFETY: the cell is only ever given to `pthread_once`, which is made for concurrent use.
unsafe impl Sync for Once {}

impl Once {
    pub const fn new() -> Self {
        Self(UnsafeCell::new(libc::PTHREAD_ONCE_INIT))
    }

    pub fn run(&'static self, routine: extern "C" fn()) {
        // SAFETY: the control word is initialised, and never moves.
        let once = || _ = unsafe { libc::pthread_once(self.0.get(), routine) };
        #[cfg(test)]
        let once = || super::schedule::one_at_a_time(self.0.get().addr(), once);
        once();
    }
}
