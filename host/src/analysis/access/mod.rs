//! Who touched a watched variable.

mod line;
mod placer;
mod sites;

pub(crate) use placer::{Access, Doubt};
pub use placer::{Kind, Placer};
pub(crate) use sites::{Code, Site};
pub use sites::{Sites, Stack, Variable};
