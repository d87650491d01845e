//! The sets of flags in `perf_event_attr` that choose what a sample holds.

wire_flags! {
    /// The fields that an event's samples hold: `sample_type`.
    pub struct SampleFormat: u64 {
        /// The instruction's address.
        const IP = 1 << 0;
        /// Process and thread.
        const TID = 1 << 1;
        /// A timestamp.
        const TIME = 1 << 2;
        /// A data address, or a branch's target.
        const ADDR = 1 << 3;
        /// Counter values, laid out by [`ReadFormat`].
        const READ = 1 << 4;
        /// The call chain.
        const CALLCHAIN = 1 << 5;
        /// The event's id.
        const ID = 1 << 6;
        /// The processor.
        const CPU = 1 << 7;
        /// How many events the sample stands for.
        const PERIOD = 1 << 8;
        /// The id of the inherited event that fired.
        const STREAM_ID = 1 << 9;
        /// Data of the event's own, such as a tracepoint's fields.
        const RAW = 1 << 10;
        /// The last branches.
        const BRANCH_STACK = 1 << 11;
        /// User registers.
        const REGS_USER = 1 << 12;
        /// A copy of the top of the user stack.
        const STACK_USER = 1 << 13;
        /// A cost, such as a load's latency.
        const WEIGHT = 1 << 14;
        /// Where in the memory hierarchy the data was.
        const DATA_SRC = 1 << 15;
        /// The event's id, at a place that does not depend on the other fields.
        const IDENTIFIER = 1 << 16;
        /// Why a transaction aborted.
        const TRANSACTION = 1 << 17;
        /// Registers at the interrupt.
        const REGS_INTR = 1 << 18;
        /// The physical data address.
        const PHYS_ADDR = 1 << 19;
        /// A piece of the AUX ring.
        const AUX = 1 << 20;
        /// The control group's id.
        const CGROUP = 1 << 21;
        /// The size of the page that holds the data.
        const DATA_PAGE_SIZE = 1 << 22;
        /// The size of the page that holds the instruction.
        const CODE_PAGE_SIZE = 1 << 23;
        /// Three costs in the place of `WEIGHT`.
        const WEIGHT_STRUCT = 1 << 24;
    }

    /// What comes with a counter's value: `read_format`.
    pub struct ReadFormat: u64 {
        /// How long the event was enabled.
        const TOTAL_TIME_ENABLED = 1 << 0;
        /// How long it had a counter.
        const TOTAL_TIME_RUNNING = 1 << 1;
        /// The event's id.
        const ID = 1 << 2;
        /// Every event of the group.
        const GROUP = 1 << 3;
        /// How many of its samples were lost.
        const LOST = 1 << 4;
    }

    /// Which branches a branch stack holds, and what it says of them: `branch_sample_type`.
    pub struct BranchFormat: u64 {
        /// Branches in user code.
        const USER = 1 << 0;
        /// Branches in the kernel.
        const KERNEL = 1 << 1;
        /// Branches in the hypervisor.
        const HV = 1 << 2;
        /// Every kind.
        const ANY = 1 << 3;
        /// Calls.
        const ANY_CALL = 1 << 4;
        /// Returns.
        const ANY_RETURN = 1 << 5;
        /// Indirect calls.
        const IND_CALL = 1 << 6;
        /// Transaction aborts.
        const ABORT_TX = 1 << 7;
        /// Inside transactions.
        const IN_TX = 1 << 8;
        /// Outside transactions.
        const NO_TX = 1 << 9;
        /// Conditional branches.
        const COND = 1 << 10;
        /// Only calls that have not returned.
        const CALL_STACK = 1 << 11;
        /// Indirect jumps.
        const IND_JUMP = 1 << 12;
        /// Direct calls.
        const CALL = 1 << 13;
        /// Without prediction flags.
        const NO_FLAGS = 1 << 14;
        /// Without cycle counts.
        const NO_CYCLES = 1 << 15;
        /// With each branch's kind.
        const TYPE_SAVE = 1 << 16;
        /// With the hardware's ring position.
        const HW_INDEX = 1 << 17;
        /// With each branch's privilege level.
        const PRIV_SAVE = 1 << 18;
        /// With event counts for each branch.
        const COUNTERS = 1 << 19;
    }

    /// The accesses that a breakpoint traps: `bp_type`.
    pub struct BreakpointType: u32 {
        /// Loads.
        const READ = 1 << 0;
        /// Stores.
        const WRITE = 1 << 1;
        /// Instruction fetches.
        const EXECUTE = 1 << 2;
    }
}
