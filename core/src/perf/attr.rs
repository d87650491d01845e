//! `perf_event_attr`, of every size.

use zerocopy::{FromZeros, IntoBytes};

use super::{BranchFormat, BreakpointType, ByteOrder, Fields, Output, ReadFormat, SampleFormat};

wire_flags! {
    /// The bit fields of `perf_event_attr`, numbered as on a little-endian machine.
    pub struct AttrFlags: u64 {
        /// Starts switched off.
        const DISABLED = 1 << 0;
        /// Children count too.
        const INHERIT = 1 << 1;
        /// Always on the PMU.
        const PINNED = 1 << 2;
        /// Alone on the PMU.
        const EXCLUSIVE = 1 << 3;
        /// Not in user code.
        const EXCLUDE_USER = 1 << 4;
        /// Not in the kernel.
        const EXCLUDE_KERNEL = 1 << 5;
        /// Not in the hypervisor.
        const EXCLUDE_HV = 1 << 6;
        /// Not when idle.
        const EXCLUDE_IDLE = 1 << 7;
        /// Reports executable maps.
        const MMAP = 1 << 8;
        /// Reports thread names.
        const COMM = 1 << 9;
        /// `sample_period` is a frequency.
        const FREQ = 1 << 10;
        /// Keeps counts for each task.
        const INHERIT_STAT = 1 << 11;
        /// The next exec switches it on.
        const ENABLE_ON_EXEC = 1 << 12;
        /// Reports forks and exits.
        const TASK = 1 << 13;
        /// `wakeup` counts bytes, not records.
        const WATERMARK = 1 << 14;
        /// Both bits of [`Attr::precise_ip`].
        const PRECISE_IP = 3 << 15;
        /// Reports data maps too.
        const MMAP_DATA = 1 << 17;
        /// Other records end in a [`SampleId`](super::SampleId).
        const SAMPLE_ID_ALL = 1 << 18;
        /// Not in the host.
        const EXCLUDE_HOST = 1 << 19;
        /// Not in guests.
        const EXCLUDE_GUEST = 1 << 20;
        /// No kernel frames.
        const EXCLUDE_CALLCHAIN_KERNEL = 1 << 21;
        /// No user frames.
        const EXCLUDE_CALLCHAIN_USER = 1 << 22;
        /// Reports maps as MMAP2.
        const MMAP2 = 1 << 23;
        /// Marks names that an exec set.
        const COMM_EXEC = 1 << 24;
        /// Times come from `clockid`.
        const USE_CLOCKID = 1 << 25;
        /// Reports context switches.
        const CONTEXT_SWITCH = 1 << 26;
        /// The ring is written from its end.
        const WRITE_BACKWARD = 1 << 27;
        /// Reports namespaces.
        const NAMESPACES = 1 << 28;
        /// Reports kernel symbols made at run time.
        const KSYMBOL = 1 << 29;
        /// Reports BPF programs.
        const BPF_EVENT = 1 << 30;
        /// Samples go to the AUX ring.
        const AUX_OUTPUT = 1 << 31;
        /// Reports control groups.
        const CGROUP = 1 << 32;
        /// Reports changes to kernel code.
        const TEXT_POKE = 1 << 33;
        /// MMAP2 holds a build id, not an inode.
        const BUILD_ID = 1 << 34;
        /// Only threads inherit.
        const INHERIT_THREAD = 1 << 35;
        /// An exec removes it.
        const REMOVE_ON_EXEC = 1 << 36;
        /// Each sample sends SIGTRAP.
        const SIGTRAP = 1 << 37;
        /// User frames are gathered on the way back to user code.
        const DEFER_CALLCHAIN = 1 << 38;
        /// Reports those frames.
        const DEFER_OUTPUT = 1 << 39;
    }
}

wire_structs! {
    /// What an event counts and records. On a little-endian machine this is the kernel's own
    /// layout; [`encode`](Self::encode) gives that on any.
    #[non_exhaustive]
    pub struct Attr {
        /// The PMU: `type` in C. See [`Attr::HARDWARE`] and the constants after it.
        pub kind: u32,
        /// How many bytes of this struct the writer knows.
        pub size: u32,
        /// Which of the PMU's events.
        pub config: u64,
        /// Events between samples or, with [`AttrFlags::FREQ`], samples a second.
        pub sample_period: u64,
        /// The fields of a sample.
        pub sample_type: SampleFormat,
        /// What comes with a counter's value.
        pub read_format: ReadFormat,
        /// The bit fields.
        pub flags: AttrFlags,
        /// Records, or with [`AttrFlags::WATERMARK`] bytes, before the reader is woken.
        pub wakeup: u32,
        /// What a breakpoint traps.
        pub bp_type: BreakpointType,
        /// More of `config`, or a breakpoint's address.
        pub config1: u64,
        /// More of `config`, or a breakpoint's length.
        pub config2: u64,
        /// What the branch stack holds.
        pub branch_sample_type: BranchFormat,
        /// One bit for each user register in a sample.
        pub sample_regs_user: u64,
        /// Bytes of user stack in a sample.
        pub sample_stack_user: u32,
        /// The clock, with [`AttrFlags::USE_CLOCKID`].
        pub clockid: i32,
        /// One bit for each register saved at the interrupt.
        pub sample_regs_intr: u64,
        /// Bytes of AUX data before the reader is woken.
        pub aux_watermark: u32,
        /// The most frames in a call chain.
        pub sample_max_stack: u16,
        /// Zero, until the kernel gives it a name.
        #[doc(hidden)]
        pub reserved: u16,
        /// Bytes of AUX data in a sample.
        pub aux_sample_size: u32,
        /// Whether the event pauses or resumes AUX tracing.
        pub aux_action: u32,
        /// Passed with SIGTRAP.
        pub sig_data: u64,
        /// More of `config`.
        pub config3: u64,
        /// More of `config`.
        pub config4: u64,
    }
}

impl Attr {
    /// The `kind` of generic hardware events.
    pub const HARDWARE: u32 = 0;
    /// The `kind` of the kernel's software events.
    pub const SOFTWARE: u32 = 1;
    /// The `kind` of tracepoints.
    pub const TRACEPOINT: u32 = 2;
    /// The `kind` of generic cache events.
    pub const CACHE: u32 = 3;
    /// The `kind` of the processor's own event codes.
    pub const RAW: u32 = 4;
    /// The `kind` of hardware breakpoints.
    pub const BREAKPOINT: u32 = 5;

    /// The size of the first version, which a `size` of 0 stands for.
    const FIRST_SIZE: u32 = 64;

    /// An event with all else zero. Its `size` is 128, the most that perf 6.1 reads; raise it to
    /// use `config3` or `config4`.
    pub fn new(kind: u32, config: u64) -> Self {
        Self { kind, config, size: 128, ..Self::default() }
    }

    /// Reads an attr of any size. Fields that it lacks are zero, and unknown ones are skipped.
    pub fn read(fields: &mut Fields<'_>) -> Option<Self> {
        let [_, size] = fields.clone().read::<[u32; 2]>()?;
        let size = if size == 0 { Self::FIRST_SIZE } else { size };
        let bytes = fields.bytes(size.into()).filter(|_| size >= Self::FIRST_SIZE)?;
        let mut attr = Self::new_zeroed();
        attr.as_mut_bytes().iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        attr = fields.order().convert(attr);
        if fields.order() == ByteOrder::Big {
            attr.flags.0 = attr.flags.0.reverse_bits();
            attr = attr.with_precise_ip_mirrored();
        }
        Some(Self { size, ..attr })
    }

    /// Appends `size` bytes, as a file or `perf_event_open` takes them.
    pub fn encode(&self, order: ByteOrder, out: &mut impl Output) {
        let mut stored = *self;
        if order == ByteOrder::Big {
            stored.flags.0 = self.with_precise_ip_mirrored().flags.0.reverse_bits();
        }
        let stored = order.convert(stored);
        let bytes = stored.as_bytes().iter().chain(core::iter::repeat(&0));
        bytes.take(self.size.max(Self::FIRST_SIZE) as usize).for_each(|&byte| out.put(&[byte]));
    }

    /// Mirrors the two bits of `precise_ip`. Big-endian compilers fill bit fields from the top,
    /// which mirrors the word but not the bits within a field.
    fn with_precise_ip_mirrored(mut self) -> Self {
        self.set_precise_ip(self.precise_ip().reverse_bits() >> 6);
        self
    }

    /// How little skid was asked for, from 0 (any) to 3 (none).
    pub fn precise_ip(&self) -> u8 {
        (self.flags.0 >> 15 & 3) as u8
    }

    /// Sets [`precise_ip`](Self::precise_ip); levels above 3 count as 3.
    pub fn set_precise_ip(&mut self, level: u8) {
        self.flags =
            (self.flags - AttrFlags::PRECISE_IP) | AttrFlags(u64::from(level.min(3)) << 15);
    }
}
