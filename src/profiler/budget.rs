//! The sizes of a profiler's tables.

pub struct Budget {
    pub names: usize,
    /// In flight: begun, and not yet timed.
    pub spans: usize,
    /// Less than half of `spans`, so that one stalled stream leaves another its whole share.
    pub spans_per_track: usize,
    /// With spans in flight.
    pub streams: usize,
    /// Lent to CUPTI.
    pub kernel_buffer_bytes: usize,
    pub recent: usize,
}
