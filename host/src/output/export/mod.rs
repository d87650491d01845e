//! A recording in the formats of other tools.

mod branch_stacks;
mod calls;
mod file;
mod flamegraph;
mod folded;
mod html;
mod lcov;
#[cfg(feature = "parquet")]
mod parquet;
mod perfetto;
mod pprof;
pub(super) mod words;

pub use self::branch_stacks::Injector;
pub use self::calls::calls;
pub use self::file::Target;
pub use self::flamegraph::flamegraph;
pub use self::folded::folded;
pub use self::html::html;
pub use self::lcov::lcov;
#[cfg(feature = "parquet")]
pub use self::parquet::Parquet;
pub use self::perfetto::Perfetto;
pub use self::pprof::pprof;
