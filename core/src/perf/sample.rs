//! SAMPLE records, in every layout.

use super::header::Content;
use super::wire::pad;
use super::{Attr, BranchStack, ByteOrder, Counters, Error, Fields, Misc, Output, Record};
use super::{RecordType, SampleFormat as Format, Task, Words};

/// Saved registers, numbered as in the architecture's `perf_regs.h`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Registers<'a> {
    /// 1 for a 32-bit task, 2 for a 64-bit one, 0 if there are no registers.
    pub abi: u64,
    /// One bit for each register in `values`.
    pub mask: u64,
    /// The registers, lowest number first.
    pub values: Words<'a>,
}

impl<'a> Registers<'a> {
    /// Registers to encode. `values` has one for each bit of `mask`.
    pub fn new(abi: u64, mask: u64, values: Words<'a>) -> Self {
        Self { abi, mask, values }
    }

    fn read(fields: &mut Fields<'a>, mask: u64) -> Option<Self> {
        let abi = fields.read()?;
        let mask = if abi == 0 { 0 } else { mask };
        Some(Self { abi, mask, values: fields.words(mask.count_ones().into())? })
    }

    fn write(&self, order: ByteOrder, out: &mut impl Output) {
        order.write(self.abi, out);
        self.values.write(order, out);
    }

    /// Register `number`, if it was saved.
    pub fn get(&self, number: u32) -> Option<u64> {
        let bit = 1u64.checked_shl(number).filter(|bit| self.mask & bit != 0)?;
        self.values.get((self.mask & bit.wrapping_sub(1)).count_ones() as usize)
    }
}

/// A sample. A field that its event's `sample_type` does not select is zero or empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sample<'a> {
    /// The header's mode and flags.
    pub misc: Misc,
    /// The instruction's address.
    pub ip: u64,
    /// The thread that was running.
    pub task: Task,
    /// Nanoseconds on the event's clock.
    pub time: u64,
    /// A data address, or a branch's target.
    pub address: u64,
    /// The event's id, from `ID` or `IDENTIFIER`.
    pub id: u64,
    /// The inherited event's id.
    pub stream_id: u64,
    /// The processor.
    pub cpu: u32,
    /// How many events it stands for.
    pub period: u64,
    /// Counter values.
    pub counters: Counters<'a>,
    /// Addresses, innermost first. Those from -4095 up say whose frames follow.
    pub call_chain: Words<'a>,
    /// The event's own data, with its padding.
    pub raw: &'a [u8],
    /// The last branches.
    pub branches: BranchStack<'a>,
    /// The registers of user code.
    pub user_registers: Registers<'a>,
    /// The valid part of the copied user stack, from the stack pointer up.
    pub user_stack: &'a [u8],
    /// A cost. With `WEIGHT_STRUCT`: 32 bits of load latency, then two 16-bit latencies.
    pub weight: u64,
    /// `perf_mem_data_src`.
    pub data_source: u64,
    /// `PERF_TXN_` flags and the abort code.
    pub transaction: u64,
    /// The registers at the interrupt.
    pub interrupt_registers: Registers<'a>,
    /// The physical data address.
    pub physical_address: u64,
    /// The control group's id.
    pub cgroup: u64,
    /// The size of the page that holds the data.
    pub data_page_size: u64,
    /// The size of the page that holds the instruction.
    pub code_page_size: u64,
    /// A piece of the AUX ring.
    pub aux: &'a [u8],
}

/// The fields that come after the call chain.
const RARE: Format = Format::from_bits_retain(!0x3ff).difference(Format::IDENTIFIER);
const WEIGHTS: Format = Format::WEIGHT.union(Format::WEIGHT_STRUCT);

impl<'a> Sample<'a> {
    /// Reads a SAMPLE record of the event `attr`.
    #[inline]
    pub fn parse(record: &Record<'a>, attr: &Attr) -> Result<Self, Error> {
        let mut sample = Self::default();
        sample.fill(record, attr)?;
        Ok(sample)
    }

    /// The same in place, into a default sample or one that was filled with the same `sample_type`.
    #[doc(hidden)]
    #[inline(always)]
    pub fn fill(&mut self, record: &Record<'a>, attr: &Attr) -> Result<(), Error> {
        self.misc = record.header().misc;
        self.read(&mut record.fields(), attr).ok_or(Error::Fields)
    }

    /// Appends a SAMPLE record with the fields that `attr` selects.
    pub fn encode(
        &self,
        attr: &Attr,
        order: ByteOrder,
        out: &mut impl Output,
    ) -> Result<(), Error> {
        (self, attr).encode_record(RecordType::SAMPLE, self.misc, order, out)
    }

    #[inline(always)]
    fn read(&mut self, fields: &mut Fields<'a>, attr: &Attr) -> Option<()> {
        let has = |field| attr.sample_type.intersects(field);
        self.id = fields.read_if(has(Format::IDENTIFIER))?;
        self.ip = fields.read_if(has(Format::IP))?;
        self.task = fields.read_if(has(Format::TID))?;
        self.time = fields.read_if(has(Format::TIME))?;
        self.address = fields.read_if(has(Format::ADDR))?;
        if has(Format::ID) {
            self.id = fields.read()?;
        }
        self.stream_id = fields.read_if(has(Format::STREAM_ID))?;
        [self.cpu, _] = fields.read_if(has(Format::CPU))?;
        self.period = fields.read_if(has(Format::PERIOD))?;
        if has(Format::READ) {
            self.counters = Counters::read(fields, attr.read_format)?;
        }
        if has(Format::CALLCHAIN) {
            self.call_chain = fields.read().and_then(|count| fields.words(count))?;
        }
        if has(RARE) { self.read_rare(fields, attr) } else { Some(()) }
    }

    #[inline]
    fn read_rare(&mut self, fields: &mut Fields<'a>, attr: &Attr) -> Option<()> {
        let has = |field| attr.sample_type.intersects(field);
        let size: u32 = fields.read_if(has(Format::RAW))?;
        self.raw = fields.bytes(size.into())?;
        if has(Format::BRANCH_STACK) {
            self.branches = BranchStack::read(fields, attr.branch_sample_type)?;
        }
        if has(Format::REGS_USER) {
            self.user_registers = Registers::read(fields, attr.sample_regs_user)?;
        }
        let stack = fields.read_if(has(Format::STACK_USER)).and_then(|size| fields.bytes(size))?;
        self.user_stack =
            Fields::new(stack, fields.order()).bytes(fields.read_if(!stack.is_empty())?)?;
        self.weight = fields.read_if(has(WEIGHTS))?;
        self.data_source = fields.read_if(has(Format::DATA_SRC))?;
        self.transaction = fields.read_if(has(Format::TRANSACTION))?;
        if has(Format::REGS_INTR) {
            self.interrupt_registers = Registers::read(fields, attr.sample_regs_intr)?;
        }
        self.physical_address = fields.read_if(has(Format::PHYS_ADDR))?;
        self.cgroup = fields.read_if(has(Format::CGROUP))?;
        self.data_page_size = fields.read_if(has(Format::DATA_PAGE_SIZE))?;
        self.code_page_size = fields.read_if(has(Format::CODE_PAGE_SIZE))?;
        self.aux = fields.read_if(has(Format::AUX)).and_then(|size| fields.bytes(size))?;
        Some(())
    }

    fn write_rare(&self, attr: &Attr, order: ByteOrder, out: &mut impl Output) {
        let has = |field| attr.sample_type.intersects(field);
        if has(Format::RAW) {
            let with_size = self.raw.len().saturating_add(4);
            order.write(padded(with_size).saturating_sub(4) as u32, out);
            out.put(self.raw);
            pad(with_size, out);
        }
        if has(Format::BRANCH_STACK) {
            self.branches.write(attr.branch_sample_type, order, out);
        }
        if has(Format::REGS_USER) {
            self.user_registers.write(order, out);
        }
        if has(Format::STACK_USER) {
            write_sized(self.user_stack, order, out);
            order.write_if(!self.user_stack.is_empty(), self.user_stack.len() as u64, out);
        }
        order.write_if(has(WEIGHTS), self.weight, out);
        order.write_if(has(Format::DATA_SRC), self.data_source, out);
        order.write_if(has(Format::TRANSACTION), self.transaction, out);
        if has(Format::REGS_INTR) {
            self.interrupt_registers.write(order, out);
        }
        order.write_if(has(Format::PHYS_ADDR), self.physical_address, out);
        order.write_if(has(Format::CGROUP), self.cgroup, out);
        order.write_if(has(Format::DATA_PAGE_SIZE), self.data_page_size, out);
        order.write_if(has(Format::CODE_PAGE_SIZE), self.code_page_size, out);
        if has(Format::AUX) {
            write_sized(self.aux, order, out);
        }
    }
}

fn padded(length: usize) -> u64 {
    (length as u64).saturating_add(7) & !7
}

fn write_sized(bytes: &[u8], order: ByteOrder, out: &mut impl Output) {
    order.write(padded(bytes.len()), out);
    out.put(bytes);
    pad(bytes.len(), out);
}

impl Content for (&Sample<'_>, &Attr) {
    fn write(&self, order: ByteOrder, out: &mut impl Output) {
        let (sample, attr) = *self;
        let has = |field| attr.sample_type.intersects(field);
        order.write_if(has(Format::IDENTIFIER), sample.id, out);
        order.write_if(has(Format::IP), sample.ip, out);
        order.write_if(has(Format::TID), sample.task, out);
        order.write_if(has(Format::TIME), sample.time, out);
        order.write_if(has(Format::ADDR), sample.address, out);
        order.write_if(has(Format::ID), sample.id, out);
        order.write_if(has(Format::STREAM_ID), sample.stream_id, out);
        order.write_if(has(Format::CPU), [sample.cpu, 0], out);
        order.write_if(has(Format::PERIOD), sample.period, out);
        if has(Format::READ) {
            sample.counters.words.write(order, out);
        }
        if has(Format::CALLCHAIN) {
            order.write(sample.call_chain.len() as u64, out);
            sample.call_chain.write(order, out);
        }
        sample.write_rare(attr, order, out);
    }
}
