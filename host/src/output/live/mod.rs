//! The results of `stat`, `record`, `watch` and `doctor`.

pub mod accesses;
mod captured;
pub mod counts;
mod findings;

pub use captured::captured;
pub use findings::findings;
