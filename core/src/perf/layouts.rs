//! The fixed parts of records.

wire_flags! {
    /// What an AUX record says of its data.
    pub struct AuxFlags: u64 {
        /// The ring filled up, and trace was lost after it.
        const TRUNCATED = 1 << 0;
        /// It is a snapshot.
        const OVERWRITE = 1 << 1;
        /// It has gaps.
        const PARTIAL = 1 << 2;
        /// Samples collided.
        const COLLISION = 1 << 3;
    }
}

wire_structs! {
    /// A process and one of its threads. The kernel's own maps have a `pid` of -1.
    pub struct Task {
        /// The process.
        pub pid: i32,
        /// The thread.
        pub tid: i32,
    }

    /// The start of MMAP and MMAP2.
    pub struct Mmap {
        /// Who mapped it.
        pub task: Task,
        /// The first address.
        pub start: u64,
        /// The size in bytes.
        pub length: u64,
        /// Where in the file `start` is.
        pub file_offset: u64,
    }

    /// FORK and EXIT.
    pub struct Fork {
        /// The process.
        pub pid: i32,
        /// Its parent.
        pub parent_pid: i32,
        /// The thread.
        pub tid: i32,
        /// The thread that made it.
        pub parent_tid: i32,
        /// When.
        pub time: u64,
    }

    /// LOST: the ring was full.
    pub struct Lost {
        /// The event.
        pub id: u64,
        /// How many records were dropped.
        pub count: u64,
    }

    /// THROTTLE and UNTHROTTLE.
    pub struct Throttle {
        /// When.
        pub time: u64,
        /// The event.
        pub id: u64,
        /// The inherited event.
        pub stream_id: u64,
    }

    /// AUX: new data in the AUX ring.
    pub struct Aux {
        /// Its position in the ring's endless stream.
        pub offset: u64,
        /// Its length.
        pub size: u64,
        /// What is wrong with it.
        pub flags: AuxFlags,
    }

    /// AUXTRACE: `size` bytes of trace follow the record.
    pub struct Auxtrace {
        /// The trace's length, with padding to a multiple of 8.
        pub size: u64,
        /// Its position in the ring's endless stream.
        pub offset: u64,
        /// The TSC when it was copied.
        pub reference: u64,
        /// The ring's index.
        pub ring: u32,
        /// The thread of a per-thread ring.
        pub tid: i32,
        /// The processor of a per-CPU ring, else -1.
        pub cpu: i32,
        /// Zero.
        pub reserved: u32,
    }

    /// KSYMBOL: kernel code made at run time.
    pub struct Ksymbol {
        /// Its first byte.
        pub address: u64,
        /// Its size.
        pub length: u32,
        /// 1 for BPF, 2 for trampolines.
        pub kind: u16,
        /// Bit 0: it is going away.
        pub flags: u16,
    }

    /// The start of HEADER_BUILD_ID.
    pub struct BuildId {
        /// -1, or a guest's process.
        pub pid: i32,
        /// The id, padded with zeros.
        pub id: [u8; 20],
        /// Its length, with [`Misc::BUILD_ID_SIZE`](super::Misc::BUILD_ID_SIZE).
        pub size: u8,
        /// Zero.
        pub reserved: [u8; 3],
    }

    /// An entry of ID_INDEX.
    #[doc(hidden)]
    pub struct IdIndexEntry {
        /// The event's id.
        pub id: u64,
        /// The ring that it writes to.
        pub ring: u64,
        /// Its processor, or -1.
        pub cpu: i64,
        /// Its thread, or -1.
        pub tid: i64,
    }

    /// The start of TIME_CONV: how the TSC becomes perf's time.
    pub struct TimeConv {
        /// The binary point of `mult`.
        pub shift: u64,
        /// Nanoseconds a tick.
        pub mult: u64,
        /// The time at which the TSC was 0; it may have wrapped below zero.
        pub zero: u64,
    }
}

impl TimeConv {
    /// The time, in nanoseconds, at which the TSC read `tsc`.
    #[inline]
    pub fn time(&self, tsc: u64) -> u64 {
        let scaled = u128::from(tsc).wrapping_mul(self.mult.into()) >> (self.shift & 63);
        self.zero.wrapping_add(scaled as u64)
    }

    /// What the TSC read at `time`; 0 if `mult` is.
    pub fn tsc(&self, time: u64) -> u64 {
        let scaled = u128::from(time.wrapping_sub(self.zero)) << (self.shift & 63);
        scaled.checked_div(self.mult.into()).unwrap_or(0) as u64
    }
}
