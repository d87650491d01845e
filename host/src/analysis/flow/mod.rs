//! Totals, edges and call trees of a decoded trace.

mod edges;
mod kinds;
mod summary;

pub use edges::Edges;
pub use kinds::PacketCounts;
pub use summary::{Summarizer, Summary};
