//! Straight-line code, as read from memory and before any trace says how it was left.
//!
//! This is shared by the PT and BTS decoders, and is not a promised interface.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::x86::{self, Class, Instruction, Mode, WINDOW};
use crate::{Addresses, Cause, Memory, Space};

/// Four bits of length for each fill a `u64`.
const MOST_INSTRUCTIONS: u8 = 16;

/// Up to 16 instructions, of which only the last can have a class other than `Other`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, KnownLayout, Immutable,
)]
#[repr(C)]
pub struct Span {
    start: u64,
    lengths: u64,
    target: u64,
    version: u32,
    size: u8,
    last_offset: u8,
    /// The count, with the mode in the top two bits.
    count_and_mode: u8,
    class: u8,
}

impl Span {
    #[inline]
    pub const fn start(&self) -> u64 {
        self.start
    }

    #[inline]
    pub const fn last(&self) -> u64 {
        self.start.wrapping_add(self.last_offset as u64)
    }

    #[inline]
    pub const fn end(&self) -> u64 {
        self.start.wrapping_add(self.size as u64)
    }

    /// Four bits an instruction, the first one lowest.
    #[inline]
    pub const fn lengths(&self) -> u64 {
        self.lengths
    }

    #[inline]
    pub const fn size(&self) -> u8 {
        self.size
    }

    #[inline]
    pub const fn version(&self) -> u32 {
        self.version
    }

    /// Where a direct branch goes; the end for anything else.
    #[inline]
    pub const fn target(&self) -> u64 {
        self.target
    }

    #[inline]
    pub const fn count(&self) -> u8 {
        self.count_and_mode & 63
    }

    #[inline]
    pub const fn mode(&self) -> Mode {
        match self.count_and_mode >> 6 {
            0 => Mode::Bits16,
            1 => Mode::Bits32,
            _ => Mode::Bits64,
        }
    }

    #[inline]
    pub fn class(&self) -> Class {
        Class::from_code(self.class)
    }

    #[inline]
    pub const fn addresses(&self) -> Addresses {
        Addresses { next: self.start, lengths: self.lengths }
    }

    /// With the start, all that most users of a block ask for.
    #[inline]
    pub const fn outline(&self) -> [u8; 4] {
        [self.size, self.last_offset, self.count_and_mode, self.class]
    }

    /// The span that `whole` is, but read from a nearer copy of its `start` and `outline` as far
    /// as that goes.
    #[inline(always)]
    pub fn from_outline(start: u64, outline: [u8; 4], whole: Option<&Self>) -> Self {
        let [size, last_offset, count_and_mode, class] = outline;
        let (lengths, target, version) =
            whole.map_or((0, 0, 0), |it| (it.lengths, it.target, it.version));
        Self { start, lengths, target, version, size, last_offset, count_and_mode, class }
    }

    /// Whether this is what [`Fetcher::span`] would give for `start` in `view`.
    #[inline]
    pub const fn is(&self, start: u64, view: &View) -> bool {
        self.start == start
            && self.version == view.version
            && self.count_and_mode >> 6 == view.mode as u8
    }

    /// How many instructions come before the one at `address`, if the span has one there.
    #[inline]
    pub fn position(&self, address: u64) -> Option<u8> {
        if address.wrapping_sub(self.start) >= u64::from(self.size) {
            return None;
        }
        let mut numbered = self.addresses().zip(0..MOST_INSTRUCTIONS);
        numbered.find(|&(each, _)| each == address).map(|(_, index)| index)
    }

    /// The first `count` instructions.
    pub fn prefix(&self, count: u8) -> Self {
        if count >= self.count() {
            return *self;
        }
        let mut prefix = Self::empty(self.start, self.version, self.mode());
        let mut lengths = self.lengths;
        for _ in 0..count {
            prefix.append((lengths & 15) as u8);
            lengths >>= 4;
        }
        prefix.target = prefix.end();
        prefix
    }

    #[inline]
    fn empty(start: u64, version: u32, mode: Mode) -> Self {
        Self { start, version, count_and_mode: (mode as u8) << 6, ..Self::default() }
    }

    #[inline]
    fn append(&mut self, length: u8) {
        self.lengths |= u64::from(length) << (self.count() % MOST_INSTRUCTIONS * 4);
        self.last_offset = self.size;
        self.size = self.size.wrapping_add(length);
        self.count_and_mode = self.count_and_mode.wrapping_add(1);
    }
}

/// All that decides which instructions an address holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct View {
    pub space: Space,
    /// From [`Memory::version`].
    pub version: u32,
    pub mode: Mode,
}

/// Bytes asked of a [`Memory`] at once: enough for the next few spans too.
const FETCH: usize = if cfg!(target_pointer_width = "64") { 256 } else { 128 };

/// Few spans are longer.
const USUAL_SIZE: usize = 48;

/// Reads spans, through a small buffer of code.
#[derive(Clone, Debug)]
pub struct Fetcher {
    address: u64,
    version: u32,
    filled: usize,
    bytes: [u8; FETCH + WINDOW],
}

impl Default for Fetcher {
    fn default() -> Self {
        Self::new()
    }
}

impl Fetcher {
    pub const fn new() -> Self {
        Self { address: 0, version: 0, filled: 0, bytes: [0; FETCH + WINDOW] }
    }

    /// The span at `start`. It stops short of an instruction that cannot be read, so an error is
    /// always about `start` itself.
    pub fn span(
        &mut self,
        memory: &mut dyn Memory,
        view: &View,
        start: u64,
    ) -> Result<Span, Cause> {
        self.switch_to(view);
        let mut span = Span::empty(start, view.version, view.mode);
        while span.count() < MOST_INSTRUCTIONS {
            let address = span.end();
            let instruction = match self.buffered(address, view.mode) {
                Ok(instruction) => instruction,
                Err(_) => match self.refill(memory, view, address) {
                    Ok(instruction) => instruction,
                    Err(cause) if span.count() == 0 => return Err(cause),
                    Err(_) => break,
                },
            };
            span.append(instruction.length);
            if instruction.class != Class::Other {
                span.class = instruction.class as u8;
                span.target = instruction.target(address, view.mode).unwrap_or(span.end());
                return Ok(span);
            }
        }
        span.target = span.end();
        Ok(span)
    }

    /// The fast twin of [`span`](Self::span), for 64-bit code that one read brings in whole.
    #[inline(always)]
    pub fn usual_span(&mut self, memory: &mut dyn Memory, view: &View, start: u64) -> Option<Span> {
        if view.mode != Mode::Bits64 {
            return None;
        }
        self.switch_to(view);
        let mut first = usize::try_from(start.wrapping_sub(self.address)).unwrap_or(usize::MAX);
        if first >= self.filled.saturating_sub(USUAL_SIZE) {
            let room = self.bytes.first_chunk_mut::<FETCH>()?;
            (self.address, self.filled, first) =
                (start, memory.read(view.space, start, room).min(FETCH), 0);
        }
        let (mut at, mut count, mut lengths) = (first, 0_u8, 0);
        let last = loop {
            let window = self.bytes.get(at..)?.first_chunk()?;
            let mut take = |length: usize, class| {
                lengths |= (length as u64).wrapping_shl(u32::from(count) * 4);
                (at, count) = (at.wrapping_add(length), count.wrapping_add(1));
                class != Class::Other || count == MOST_INSTRUCTIONS
            };
            if let Some(measured) = x86::measure(window) {
                if take(measured.length, measured.class) {
                    break measured.instruction();
                }
            } else {
                let instruction = x86::decode_generally(window, WINDOW, Mode::Bits64).ok()?;
                if take(instruction.length.into(), instruction.class) {
                    break instruction;
                }
            }
        };
        let size = at.wrapping_sub(first) as u8;
        let last_offset = size.wrapping_sub(last.length);
        let end = start.wrapping_add(size.into());
        (at <= self.filled).then_some(Span {
            start,
            lengths,
            target: end.wrapping_add_signed(last.displacement.into()),
            version: view.version,
            size,
            last_offset,
            count_and_mode: (Mode::Bits64 as u8) << 6 | count,
            class: last.class as u8,
        })
    }

    #[inline(always)]
    fn switch_to(&mut self, view: &View) {
        if self.version != view.version {
            (self.version, self.filled) = (view.version, 0);
        }
    }

    #[inline(always)]
    fn buffered(&self, address: u64, mode: Mode) -> Result<Instruction, Cause> {
        let at = usize::try_from(address.wrapping_sub(self.address)).unwrap_or(usize::MAX);
        let available = self.filled.checked_sub(at).ok_or(Cause::NoMemory)?;
        let window = self.bytes.get(at..).and_then(<[u8]>::first_chunk).ok_or(Cause::NoMemory)?;
        x86::decode_window(window, available, mode)
    }

    /// Reads on only as far as the instruction at `address` needs.
    #[inline(never)]
    fn refill(
        &mut self,
        memory: &mut dyn Memory,
        view: &View,
        address: u64,
    ) -> Result<Instruction, Cause> {
        (self.address, self.filled) = (address, 0);
        loop {
            let room = self.bytes.get_mut(self.filled..FETCH).unwrap_or_default();
            let next = address.wrapping_add(self.filled as u64);
            let count = memory.read(view.space, next, room).min(room.len());
            self.filled = self.filled.wrapping_add(count);
            match self.buffered(address, view.mode) {
                Err(Cause::NoMemory) if count > 0 => {}
                result => return result,
            }
        }
    }
}
