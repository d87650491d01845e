//! The perf.data container.

pub mod read;
pub mod write;
