//! Call stacks, rebuilt from the flow of a traced program.
//!
//! A [`Stack`] follows one thread and tells an [`Observer`] of each frame that opens or closes.
//! All threads share one [`Functions`], which numbers and names the functions that they meet.

mod code;
mod functions;
mod landing_pads;
mod stack;

pub use self::code::{Code, Place};
pub use self::functions::{Function, FunctionId, Functions, Lookup};
pub use self::stack::{Doubts, Entry, Frame, Leaving, Observer, Stack};
