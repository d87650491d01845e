//! DWARF layouts; from an instruction to the struct member that it touches.

mod definitions;
mod fields;
mod graph;
pub mod names;
mod spelling;

pub use definitions::is_named;
pub use graph::{DEEPEST_TYPE, Field, Kind, Record, Role, Shape, TypeId, Types};
pub use spelling::Spelling;
