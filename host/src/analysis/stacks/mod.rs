//! Call stacks: rebuilt from the flow of a traced program, or taken from samples.
//!
//! A [`Stack`] follows one thread and tells an [`Observer`] of each frame that opens or closes.
//! All threads share one [`Functions`], which numbers and names the functions that they meet.
//! Three sinks build on that: a [`Collector`] sums stacks up in a [`CallProfile`], a [`Timeline`]
//! places each call in time, and a [`Survey`] adds all else that a recording holds.

mod code;
mod collector;
mod coverage;
mod functions;
mod growth;
mod hits;
mod landing_pads;
mod listing;
mod profile;
mod stack;
mod survey;
mod threads;
mod timeline;
mod tree;

pub use self::code::{Code, Place};
pub use self::collector::Collector;
pub use self::coverage::{Coverage, FileCoverage};
pub use self::functions::{Function, FunctionId, Functions, Lookup};
pub use self::hits::{Hit, Hits};
pub use self::listing::{Listing, ListingLine, Sources};
pub use self::profile::{CallProfile, FunctionTotals, Neighbours, View};
pub use self::stack::{Doubts, Entry, Frame, Leaving, Observer, Stack};
pub use self::survey::Survey;
pub use self::timeline::{Canvas, Lane, Mark, Name, Timeline, Track};
pub use self::tree::{CallTree, Node};
