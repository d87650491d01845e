//! What live measurements come to: counts, and who touched a watched variable.

pub mod counts;
mod line;
mod placer;
mod sites;

pub use placer::{Access, Doubt, Kind, Placer};
pub use sites::{Code, Site, Sites, Stack, Variable};

/// Ends the name, in a recording, of a breakpoint whose periods were scaled for lack of slots.
pub const ESTIMATED: &str = " (estimated)";
