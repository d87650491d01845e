//! The perf record ABI: `perf_event_attr`, records and samples, as the kernel's rings and
//! perf.data files hold them.
//!
//! Everything reads and writes both byte orders, at any alignment. Views borrow their input, and
//! bytes that end too soon give `None` or an [`Error`].
//!
//! ```
//! use ptdec_core::perf::{Body, ByteOrder, Misc, Record, Task};
//!
//! let comm = Body::Comm(Task { pid: 7, tid: 8 }, b"worker");
//! let mut bytes = Vec::new();
//! comm.encode(Misc::COMM_EXEC, None, ByteOrder::NATIVE, &mut bytes)?;
//! assert_eq!(Record::parse(&bytes, ByteOrder::NATIVE)?.body()?, comm);
//! # Ok::<(), ptdec_core::perf::Error>(())
//! ```

#[macro_use]
mod wire;

mod attr;
mod body;
mod branch;
mod formats;
mod header;
mod layouts;
mod read;
pub mod ring;
mod sample;
mod sample_id;

pub use attr::{Attr, AttrFlags};
pub use body::{Body, FileId, Mmap2};
pub use branch::{BranchEntry, BranchStack};
pub use formats::{BranchFormat, BreakpointType, ReadFormat, SampleFormat};
pub use header::{CpuMode, Error, Header, Misc, Record, RecordType};
pub use layouts::{
    Aux, AuxFlags, Auxtrace, BuildId, Fork, IdIndexEntry, Ksymbol, Lost, Mmap, Task, Throttle,
    TimeConv,
};
pub use read::{Counter, Counters};
pub use sample::{Registers, Sample};
pub use sample_id::SampleId;
pub use wire::{ByteOrder, Fields, Output, Wire, Words};
