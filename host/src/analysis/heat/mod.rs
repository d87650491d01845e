//! Which instructions, struct members and cache lines are hot.
//!
//! A [`Tally`] counts samples by instruction and moves each to the instruction that caused it.
//! The [`Hits`] that result become [`Heat`] by member, or an [`Annotation`] by function.
//! [`MemoryProfile`] and [`Contention`] need each sample's data address, so they are sinks too.

mod annotation;
mod contention;
mod counts;
mod level;
mod members;
mod memory;
mod resolver;
mod skid;
mod suggest;
mod tally;

pub use annotation::{
    AnnotatedFunction, AnnotatedInstruction, Annotation, PercentType, SourceText, referent,
};
pub use contention::{ContendedLine, Contention, ContentionReport, LineUse, Traffic};
pub use counts::Counts;
pub use level::Level;
pub use members::{CACHE_LINE, Coverage, Heat, RecordHeat, Selection};
pub use memory::{MemoryKey, MemoryProfile, MemoryReport, MemoryRow};
pub use resolver::{Resolver, attributor};
pub use suggest::{Placed, Score, Suggestion, suggest};
pub use tally::{Hit, Hits, Source, Tally};
