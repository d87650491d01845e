//! Boils a decoder's flow down to what the samples that were asked for need.

use ptdec_core::x86::Mode;
use ptdec_core::{Addresses, Block, Branch, BranchKind, Error, Event, EventKind, Exit, FlowSink};

use super::Context;
use crate::sample::BranchFlags as Flags;

/// One step of a ring, in order.
#[derive(Clone)]
pub enum Item<'a> {
    /// The TSC from here on.
    Time(u64),
    /// `length` is the branch instruction's, or 0.
    Branch {
        from: u64,
        to: u64,
        flags: Flags,
        length: u8,
        bits: u8,
    },
    /// `flags` are those of the last one.
    Instructions {
        addresses: Addresses,
        count: u8,
        flags: Flags,
        bits: u8,
    },
    /// An instruction that is a sample, and how many have run since the last report of that.
    Sampled {
        ip: u64,
        count: u64,
        bits: u8,
    },
    /// So many more have run.
    Ran(u64),
    /// The items from here on each happened so many times.
    Times(u64),
    /// The next so many of the part's `blocks`.
    Blocks(usize),
    /// The next of the part's `records`.
    Record,
    Rare(Box<Rare<'a>>),
}

/// What a range of a ring gave.
#[derive(Clone, Default)]
pub struct Part<'a> {
    pub items: Vec<Item<'a>>,
    pub blocks: Vec<Block>,
    pub records: Vec<Branch>,
    pub packets: u64,
}

#[derive(Clone)]
pub enum Rare<'a> {
    Switch(Context<'a>),
    Event(Event),
    Error(Error),
    /// An offset, and a count of bytes.
    Skipped(u64, u64),
    Lost(u64),
}

/// What is wanted of the flow.
#[derive(Clone, Copy, Default)]
pub struct Wishes {
    /// Branches with any of these flags.
    pub branches: Flags,
    pub instructions: bool,
    /// An instruction each time that so many TSC ticks, a power of two, have passed.
    pub ticks: Option<u64>,
    /// Only how often each thing happened.
    pub only_totals: bool,
    /// Branches come from BTS records, not from the walk between them.
    pub is_bts: bool,
    /// Every block and event.
    pub flow: bool,
    /// As in [`Itrace`](super::Itrace).
    pub quick: u8,
}

/// Samples by time. Between timing packets, an instruction counts as one tick, as in perf.
#[derive(Clone, Copy, Default, PartialEq)]
struct Sampler {
    /// The estimated TSC.
    now: u64,
    /// When the next sample is due.
    due: u64,
}

#[derive(Clone)]
pub struct Itemizer<'a> {
    wishes: Wishes,
    pub part: Part<'a>,
    /// A time that no item has needed yet; otherwise 0.
    tsc: u64,
    sampler: Sampler,
    ran: u64,
    /// Whether the next asynchronous branch is a transaction's abort.
    is_aborting: bool,
    bits: u8,
}

#[inline(always)]
fn flags(kind: BranchKind) -> Flags {
    Flags::BRANCH
        | match kind {
            BranchKind::Conditional => Flags::CONDITIONAL,
            BranchKind::Call | BranchKind::IndirectCall | BranchKind::FarCall => Flags::CALL,
            BranchKind::Return | BranchKind::FarReturn => Flags::RETURN,
            BranchKind::Syscall => Flags::CALL | Flags::SYSTEM_CALL,
            BranchKind::Sysret => Flags::RETURN | Flags::SYSTEM_CALL,
            BranchKind::Interrupt => Flags::CALL | Flags::INTERRUPT,
            BranchKind::InterruptReturn => Flags::RETURN | Flags::INTERRUPT,
            BranchKind::VmEntry => Flags::CALL | Flags::VM_ENTRY,
            BranchKind::Async => Flags::CALL | Flags::ASYNC | Flags::INTERRUPT,
            _ => Flags::empty(),
        }
}

#[inline(always)]
fn bits(mode: Mode) -> u8 {
    match mode {
        Mode::Bits16 => 16,
        Mode::Bits32 => 32,
        _ => 64,
    }
}

impl<'a> Itemizer<'a> {
    pub fn new(wishes: Wishes) -> Self {
        Self {
            wishes,
            part: Part::default(),
            tsc: 0,
            sampler: Sampler::default(),
            ran: 0,
            is_aborting: false,
            bits: 64,
        }
    }

    #[inline(always)]
    fn push(&mut self, item: Item<'a>) {
        if self.tsc != 0 {
            self.part.items.push(Item::Time(std::mem::take(&mut self.tsc)));
        }
        self.part.items.push(item);
    }

    fn rare(&mut self, rare: Rare<'a>) {
        self.push(Item::Rare(Box::new(rare)));
    }

    fn branch(&mut self, from: u64, to: u64, flags: Flags) {
        if flags.intersects(self.wishes.branches) {
            self.push(Item::Branch { from, to, flags, length: 0, bits: self.bits });
        }
    }

    #[cold]
    fn sample(&mut self, block: &Block, period: u64) {
        for ip in block.addresses() {
            (self.sampler.now, self.ran) = (self.sampler.now.wrapping_add(1), self.ran + 1);
            if self.sampler.now >= self.sampler.due {
                self.sampler.due = (self.sampler.now | (period - 1)).saturating_add(1);
                let count = std::mem::take(&mut self.ran);
                self.push(Item::Sampled { ip, count, bits: bits(block.mode()) });
            }
        }
    }
}

impl FlowSink for Itemizer<'_> {
    #[inline(always)]
    fn block(&mut self, block: &Block) {
        if self.wishes.flow {
            self.part.blocks.push(*block);
            match self.part.items.last_mut() {
                Some(Item::Blocks(count)) if self.tsc == 0 => *count += 1,
                _ => self.push(Item::Blocks(1)),
            }
        }
        let (count, exit) = (block.count(), block.exit());
        if let Some(period) = self.wishes.ticks {
            if self.sampler.due.saturating_sub(self.sampler.now) > count.into() {
                self.sampler.now += u64::from(count);
                self.ran += u64::from(count);
            } else {
                self.sample(block, period);
            }
        }
        let has_branch = matches!(exit, Exit::Taken | Exit::Left);
        if !(has_branch || self.wishes.instructions) {
            return;
        }
        let mut flags = block.class().branch_kind().map_or(Flags::empty(), flags);
        if exit == Exit::Left {
            flags |= Flags::BRANCH | Flags::TRACE_END;
        }
        flags.set(Flags::IN_TRANSACTION, block.is_speculative());
        let bits = bits(block.mode());
        if self.wishes.instructions {
            self.push(Item::Instructions {
                addresses: block.addresses(),
                count: count as u8,
                flags,
                bits,
            });
        }
        if has_branch && flags.intersects(self.wishes.branches) && !self.wishes.is_bts {
            let (from, to) = (block.last(), block.next().unwrap_or(0));
            self.push(Item::Branch {
                from,
                to,
                flags,
                length: block.end().wrapping_sub(from) as u8,
                bits,
            });
        }
    }

    fn event(&mut self, event: &Event) {
        let ip = event.ip.unwrap_or(0);
        match event.kind {
            _ if self.wishes.is_bts => {}
            EventKind::Enabled { .. } => self.branch(0, ip, Flags::BRANCH | Flags::TRACE_BEGIN),
            EventKind::Disabled { at: Some(at) } => {
                self.branch(at, ip, Flags::BRANCH | Flags::ASYNC | Flags::TRACE_END)
            }
            EventKind::AsyncBranch { from, to } if self.is_aborting => {
                self.branch(from, to, Flags::BRANCH | Flags::ABORT)
            }
            EventKind::AsyncBranch { from, to } => self.branch(from, to, flags(BranchKind::Async)),
            EventKind::ExecMode { mode } => self.bits = bits(mode),
            _ => {}
        }
        let is_frequent = matches!(
            event.kind,
            EventKind::Enabled { .. } | EventKind::Disabled { .. } | EventKind::AsyncBranch { .. }
        );
        if self.wishes.flow || !is_frequent {
            self.rare(Rare::Event(*event));
        }
        self.is_aborting = event.kind == EventKind::TransactionAbort;
    }

    fn error(&mut self, error: &Error) {
        // BTS branches do not depend on the walk.
        if !self.wishes.is_bts || self.wishes.instructions || self.wishes.flow {
            self.rare(Rare::Error(*error));
        }
    }

    fn skipped(&mut self, offset: u64, bytes: u64) {
        self.rare(Rare::Skipped(offset, bytes));
    }

    #[inline(always)]
    fn time(&mut self, tsc: u64) {
        self.tsc = tsc;
        if let Some(period) = self.wishes.ticks {
            let next = (tsc | (period - 1)).saturating_add(1);
            self.sampler = Sampler {
                now: tsc,
                due: if self.sampler.due == 0 { next } else { self.sampler.due },
            };
        }
    }

    #[inline(always)]
    fn needs_order(&self) -> bool {
        !self.wishes.only_totals
    }

    fn repeated(&mut self, block: &Block, times: u64) {
        if matches!(self.part.items.last(), Some(Item::Times(_))) {
            self.part.items.pop();
        }
        self.push(Item::Times(times));
        self.block(block);
        self.part.items.push(Item::Times(1));
    }
}

impl<'a> Itemizer<'a> {
    /// What follows ran in `context`. All counted blocks of the one before have been delivered.
    pub fn switch(&mut self, context: &Context<'a>) {
        self.part.items.push(Item::Rare(Box::new(Rare::Switch(*context))));
    }

    pub fn take(&mut self) -> Part<'a> {
        let ran = std::mem::take(&mut self.ran);
        self.push(Item::Ran(ran));
        std::mem::take(&mut self.part)
    }

    /// Whether both, just after [`take`](Self::take), would make the same of the same flow.
    pub fn agrees_with(&self, other: &Self) -> bool {
        (self.sampler, self.is_aborting, self.bits)
            == (other.sampler, other.is_aborting, other.bits)
    }

    /// A BTS record, after the blocks that led to it. It comes even if the code is missing.
    pub fn recorded_branch(&mut self, branch: &Branch) {
        let (from, to) = (branch.from, branch.to);
        self.part.packets += 1;
        if self.wishes.flow {
            self.part.records.push(*branch);
            self.push(Item::Record);
        }
        match branch.kind {
            _ if from == 0 => self.branch(from, to, Flags::BRANCH | Flags::TRACE_BEGIN),
            _ if to == 0 => self.branch(from, to, Flags::BRANCH | Flags::TRACE_END),
            Some(kind) => self.branch(from, to, flags(kind)),
            // It may be of any kind that was asked for.
            None if !self.wishes.branches.is_empty() => {
                self.push(Item::Branch { from, to, flags: Flags::empty(), length: 0, bits: 64 });
            }
            None => {}
        }
    }

    /// An address that ran, where the code is not walked.
    pub fn hop(&mut self, ip: u64) {
        self.push(Item::Sampled { ip, count: 1, bits: self.bits });
    }

    /// Trace was lost here while recording.
    pub fn lost(&mut self, offset: u64) {
        self.rare(Rare::Lost(offset));
    }
}
