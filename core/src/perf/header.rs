//! What every record starts with.

use super::wire::Length;
use super::{ByteOrder, Fields, Output, Wire};

/// Why bytes are not a record. The caller knows the offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes end before the record does.
    #[error("the data ends inside a record")]
    Truncated,
    /// The header gives this size, which is less than its own.
    #[error("a record claims {0} bytes, less than its own header")]
    Size(u16),
    /// The record is too short for what its type and event say that it holds.
    #[error("a record's fields do not fit in its size")]
    Fields,
    /// What was to be encoded takes more than 65,535 bytes.
    #[error("a record would take more than 65535 bytes")]
    TooLong,
}

/// The type of a record. Those from 64 up are written by perf, not by the kernel.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    zerocopy::FromBytes,
    zerocopy::IntoBytes,
    zerocopy::Immutable,
)]
#[repr(transparent)]
pub struct RecordType(pub u32);

macro_rules! record_types {
    ($($name:ident = $number:literal,)*) => {
        impl RecordType {
            $(
                #[doc = concat!("`PERF_RECORD_", stringify!($name), "`.")]
                pub const $name: Self = Self($number);
            )*

            /// The name without `PERF_RECORD_`, if the type is known.
            #[inline]
            pub fn name(self) -> Option<&'static str> {
                match self {
                    $(Self::$name => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }
    };
}

record_types! {
    MMAP = 1, LOST = 2, COMM = 3, EXIT = 4, THROTTLE = 5, UNTHROTTLE = 6, FORK = 7, READ = 8,
    SAMPLE = 9, MMAP2 = 10, AUX = 11, ITRACE_START = 12, LOST_SAMPLES = 13, SWITCH = 14,
    SWITCH_CPU_WIDE = 15, NAMESPACES = 16, KSYMBOL = 17, BPF_EVENT = 18, CGROUP = 19,
    TEXT_POKE = 20, AUX_OUTPUT_HW_ID = 21, CALLCHAIN_DEFERRED = 22, HEADER_ATTR = 64,
    HEADER_EVENT_TYPE = 65, HEADER_TRACING_DATA = 66, HEADER_BUILD_ID = 67,
    FINISHED_ROUND = 68, ID_INDEX = 69, AUXTRACE_INFO = 70, AUXTRACE = 71,
    AUXTRACE_ERROR = 72, THREAD_MAP = 73, CPU_MAP = 74, STAT_CONFIG = 75, STAT = 76,
    STAT_ROUND = 77, EVENT_UPDATE = 78, TIME_CONV = 79, HEADER_FEATURE = 80, COMPRESSED = 81,
    FINISHED_INIT = 82, COMPRESSED2 = 83, BPF_METADATA = 84, SCHEDSTAT_CPU = 85,
    SCHEDSTAT_DOMAIN = 86,
}

impl RecordType {
    /// Whether it belongs to an event, and so may carry an id and a time.
    #[inline]
    pub fn is_from_kernel(self) -> bool {
        self < Self::HEADER_ATTR
    }
}

impl Wire for RecordType {
    #[inline]
    fn swapped(self) -> Self {
        Self(self.0.swap_bytes())
    }
}

wire_flags! {
    /// A header's `misc` field. The low three bits are a [`CpuMode`]; the meaning of the high
    /// ones depends on the record's type.
    pub struct Misc: u16 {
        /// MMAP, MMAP2: reading /proc/PID/maps took too long, so maps are missing.
        const PROC_MAP_PARSE_TIMEOUT = 1 << 12;
        /// MMAP, MMAP2: the map is not executable.
        const MMAP_DATA = 1 << 13;
        /// COMM: an exec set the name.
        const COMM_EXEC = 1 << 13;
        /// FORK: perf made it up for a running process, whose maps follow.
        const FORK_EXEC = 1 << 13;
        /// SWITCH, SWITCH_CPU_WIDE: the thread stops running.
        const SWITCH_OUT = 1 << 13;
        /// SAMPLE: the address is that of the instruction that caused it.
        const EXACT_IP = 1 << 14;
        /// SWITCH, SWITCH_CPU_WIDE: the thread could have gone on.
        const SWITCH_OUT_PREEMPT = 1 << 14;
        /// MMAP2: it holds a build id.
        const MMAP_BUILD_ID = 1 << 14;
        /// HEADER_BUILD_ID: it gives the id's size.
        const BUILD_ID_SIZE = 1 << 15;
    }
}

/// What kind of code a record is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CpuMode {
    /// The record does not say.
    #[default]
    Unknown,
    /// The kernel.
    Kernel,
    /// A process.
    User,
    /// The hypervisor beneath the kernel.
    Hypervisor,
    /// A virtual machine's kernel.
    GuestKernel,
    /// A process in a virtual machine.
    GuestUser,
}

impl Misc {
    /// The low three bits.
    #[inline]
    pub fn cpu_mode(self) -> CpuMode {
        match self.0 & 7 {
            1 => CpuMode::Kernel,
            2 => CpuMode::User,
            3 => CpuMode::Hypervisor,
            4 => CpuMode::GuestKernel,
            5 => CpuMode::GuestUser,
            _ => CpuMode::Unknown,
        }
    }
}

impl From<CpuMode> for Misc {
    #[inline]
    fn from(mode: CpuMode) -> Self {
        Self(mode as u16)
    }
}

wire_structs! {
    /// `perf_event_header`.
    pub struct Header {
        /// The record's type.
        pub kind: RecordType,
        /// Its mode and flags.
        pub misc: Misc,
        /// Its length, with this header.
        pub size: u16,
    }
}

/// One whole record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    header: Header,
    bytes: &'a [u8],
    order: ByteOrder,
}

impl<'a> Record<'a> {
    /// The record that `bytes` starts with.
    #[inline]
    pub fn parse(bytes: &'a [u8], order: ByteOrder) -> Result<Self, Error> {
        let header: Header = Fields::new(bytes, order).read().ok_or(Error::Truncated)?;
        if usize::from(header.size) < size_of::<Header>() {
            return Err(Error::Size(header.size));
        }
        Ok(Self { header, bytes: bytes.get(..header.size.into()).ok_or(Error::Truncated)?, order })
    }

    /// Its header.
    #[inline]
    pub fn header(&self) -> Header {
        self.header
    }

    /// Its type.
    #[inline]
    pub fn kind(&self) -> RecordType {
        self.header.kind
    }

    /// All of it, as it is stored.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// What follows the header.
    #[doc(hidden)]
    #[inline]
    pub fn fields(&self) -> Fields<'a> {
        Fields::new(self.bytes.get(size_of::<Header>()..).unwrap_or_default(), self.order)
    }
}

/// What follows a header.
pub(super) trait Content {
    fn write(&self, order: ByteOrder, out: &mut impl Output);

    /// Appends the whole record, or nothing.
    fn encode_record(
        &self,
        kind: RecordType,
        misc: Misc,
        order: ByteOrder,
        out: &mut impl Output,
    ) -> Result<(), Error> {
        let mut length = Length(size_of::<Header>());
        self.write(order, &mut length);
        let size = u16::try_from(length.0).map_err(|_| Error::TooLong)?;
        order.write(Header { kind, misc, size }, out);
        self.write(order, out);
        Ok(())
    }
}
