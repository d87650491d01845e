//! DWARF layouts; from an instruction to the struct member that it touches.
//!
//! [`Types`] holds a binary's types, [`Layout`] is one record laid flat, [`Attributor`] names the
//! member behind each memory operand, and [`names`] turns a variable's name into its address.

mod definitions;
mod fields;
mod flow;
mod graph;
mod layout;
pub mod names;
mod spelling;
mod touch;

pub use definitions::is_named;
pub use flow::{Attribution, Attributor, Reason};
pub use graph::{DEEPEST_TYPE, Field, Kind, Record, Role, Shape, TypeId, Types};
pub use layout::{Layout, Member};
pub use spelling::Spelling;
pub use touch::{MemberName, Path, Step};
