//! What a file may ask of the reader. docs/command.md states each limit.

/// How far into a log its header may be.
pub const HEADER_BYTES: u64 = 64 << 10;
/// From one operation of a log to the next, and one event or other entry of a JSON file.
pub const ENTRY_BYTES: u64 = 16 << 20;
/// How much a gzipped snapshot or profiler trace may expand, beyond `FREE_EXPANSION_BYTES`.
pub const EXPANSION: u64 = 400;
pub const FREE_EXPANSION_BYTES: u64 = 32 << 20;
/// Memory for the contents of a snapshot, or for the events of a profiler trace.
pub const MEMORY_BYTES: usize = 4 << 30;
/// Containers that a pickle has open at once, and values that wait to be put in them.
pub const PICKLE_DEPTH: usize = 128;
pub const PICKLE_STACK: usize = 1 << 25;
/// How often, on average, reading a snapshot may come back to a value because it is shared.
pub const VISITS_PER_VALUE: u64 = 64;
pub const FREE_VISITS: u64 = 1 << 24;
pub const LIVE_BLOCKS: usize = 1 << 24;
pub const LIVE_BYTES: u64 = 1 << 50;
/// Longer tags and frames are shortened, not refused.
pub const NAME_BYTES: usize = 4096;
