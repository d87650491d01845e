//! A sample's last branches.

use super::{BranchFormat, ByteOrder, Fields, Output, Words};

/// One taken branch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, zerocopy::IntoBytes, zerocopy::Immutable,
)]
#[repr(C)]
pub struct BranchEntry {
    /// The branch instruction.
    pub from: u64,
    /// Its target.
    pub to: u64,
    /// The bit fields of `perf_branch_entry`, numbered as on a little-endian machine.
    pub flags: u64,
}

/// The widths of the bit fields, first to last.
const WIDTHS: [u32; 10] = [1, 1, 1, 1, 16, 4, 2, 4, 3, 31];

/// Moves bit fields of these widths from one end of the word to the other.
fn mirror_fields(mut flags: u64, widths: impl Iterator<Item = u32>) -> u64 {
    widths.fold(0, |mirrored: u64, width| {
        let field = flags & !u64::MAX.wrapping_shl(width);
        flags = flags.wrapping_shr(width);
        mirrored.wrapping_shl(width) | field
    })
}

impl BranchEntry {
    /// Whether it is known to have been mispredicted.
    pub fn mispredicted(&self) -> bool {
        self.flags & 1 != 0
    }

    /// Whether it is known to have been predicted.
    pub fn predicted(&self) -> bool {
        self.flags & 2 != 0
    }

    /// Whether it ran in a transaction.
    pub fn in_transaction(&self) -> bool {
        self.flags & 4 != 0
    }

    /// Whether it is a transaction's abort.
    pub fn aborted(&self) -> bool {
        self.flags & 8 != 0
    }

    /// Cycles since the branch before; 0 if unknown.
    pub fn cycles(&self) -> u16 {
        (self.flags >> 4) as u16
    }

    /// The kernel's `PERF_BR_` number; 0 if unknown. Kinds from 15 up are `PERF_BR_NEW_` plus 15.
    pub fn kind(&self) -> u8 {
        match (self.flags >> 20 & 15) as u8 {
            15 => 15 + (self.flags >> 26 & 15) as u8,
            kind => kind,
        }
    }
}

/// The last branches before a sample, newest first.
#[derive(Clone, Copy, Debug, Default)]
pub struct BranchStack<'a> {
    /// The hardware ring's position, with [`BranchFormat::HW_INDEX`].
    pub hardware_index: u64,
    entries: Words<'a>,
    /// Whether the flags' bit fields start at the top of their word.
    mirrored: bool,
    counters: Words<'a>,
}

impl<'a> BranchStack<'a> {
    pub(super) fn read(fields: &mut Fields<'a>, format: BranchFormat) -> Option<Self> {
        let count: u64 = fields.read()?;
        let hardware_index = fields.read_if(format.contains(BranchFormat::HW_INDEX))?;
        let entries = fields.words(count.checked_mul(3)?)?;
        let counters =
            fields.words(if format.contains(BranchFormat::COUNTERS) { count } else { 0 })?;
        Some(Self { hardware_index, entries, mirrored: fields.order() == ByteOrder::Big, counters })
    }

    pub(super) fn write(&self, format: BranchFormat, order: ByteOrder, out: &mut impl Output) {
        order.write(self.len() as u64, out);
        order.write_if(format.contains(BranchFormat::HW_INDEX), self.hardware_index, out);
        for BranchEntry { from, to, flags } in self.iter() {
            let is_big = order == ByteOrder::Big;
            let flags = if is_big { mirror_fields(flags, WIDTHS.into_iter()) } else { flags };
            order.write([from, to, flags], out);
        }
        for index in 0..self.len() {
            let counts = self.counters.get(index).unwrap_or(0);
            order.write_if(format.contains(BranchFormat::COUNTERS), counts, out);
        }
    }

    /// How many branches there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len() / 3
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Each branch, newest first.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = BranchEntry> + use<'a> {
        let (mut words, mirrored) = (self.entries.iter(), self.mirrored);
        core::iter::from_fn(move || {
            let (from, to, flags) = (words.next()?, words.next()?, words.next()?);
            let flags =
                if mirrored { mirror_fields(flags, WIDTHS.into_iter().rev()) } else { flags };
            Some(BranchEntry { from, to, flags })
        })
    }
}

impl<'a> From<&'a [BranchEntry]> for BranchStack<'a> {
    fn from(entries: &'a [BranchEntry]) -> Self {
        let entries = Words::new(zerocopy::IntoBytes::as_bytes(entries), ByteOrder::NATIVE);
        Self { entries, ..Self::default() }
    }
}

impl PartialEq for BranchStack<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.hardware_index == other.hardware_index && self.iter().eq(other.iter())
    }
}

impl Eq for BranchStack<'_> {}
