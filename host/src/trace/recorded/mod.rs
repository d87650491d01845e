//! The traces inside a recording.

/// The `attr.kind` that perf gives PTWRITE and power events.
pub const SYNTHESIZED_KIND: u32 = 1 << 31;
