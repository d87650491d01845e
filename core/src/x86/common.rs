//! Decodes the usual 64-bit instruction, which has no prefix but REX, from tables and without a
//! branch that depends on its form.

use core::hint::select_unpredictable;

use super::opcodes::{self, Immediate, Shape};
use super::{Class, Instruction, WINDOW};

/// What the general decoder would work out for an opcode.
#[derive(Clone, Copy)]
#[repr(C, align(4))]
struct Entry {
    /// The bytes of the opcode and the immediate; 0 to leave it to the general decoder.
    length: u8,
    /// All ones if a ModRM byte follows.
    modrm_mask: u8,
    /// The bytes that REX.W adds.
    widening: u8,
    class: Class,
}

const UNCOMMON: Entry = Entry { length: 0, modrm_mask: 0, widening: 0, class: Class::Other };

const fn entry(shape: Option<Shape>, opcode_bytes: u8) -> Entry {
    let Some(shape) = shape else { return UNCOMMON };
    let (immediate, widening) = match shape.immediate {
        Immediate::Fixed(bytes) => (bytes, 0),
        Immediate::Operand | Immediate::Relative => (4, 0),
        Immediate::WideOperand => (4, 4),
        Immediate::Address | Immediate::FarPointer => return UNCOMMON,
    };
    let modrm_mask = if shape.modrm { 0xff } else { 0 };
    Entry { length: opcode_bytes + immediate, modrm_mask, widening, class: shape.class }
}

/// One-byte opcodes, then those after `0f`.
#[allow(clippy::indexing_slicing, reason = "evaluated while compiling")]
static OPCODES: [Entry; 512] = {
    let mut table = [UNCOMMON; 512];
    let mut index = 0;
    while index < 256 {
        let opcode = index as u8;
        if !opcodes::primary_looks_on(opcode) {
            table[index] = entry(opcodes::primary(opcode, 0, true), 1);
        }
        if !opcodes::secondary_looks_on(opcode) {
            table[256 + index] = entry(opcodes::secondary(opcode), 2);
        }
        index += 1;
    }
    table
};

/// The operand length for each ModRM byte, unless a SIB byte without a base follows.
#[allow(clippy::indexing_slicing, reason = "evaluated while compiling")]
static OPERANDS: [u8; 256] = {
    let mut table = [0; 256];
    let mut index = 0;
    while index < 256 {
        table[index] = opcodes::operand_length(index as u8, 0);
        index += 1;
    }
    table
};

/// An instruction that the tables cover.
pub(crate) struct Measured {
    pub length: usize,
    pub class: Class,
    /// Whether a direct branch has a displacement of one byte.
    is_short: bool,
    after_opcode: u32,
}

/// The next instruction waits for the length, so the way to it is kept short.
#[inline(always)]
pub(crate) fn measure(window: &[u8; WINDOW]) -> Option<Measured> {
    let bytes = u64::from_le_bytes(*window.first_chunk()?);
    let has_rex = bytes & 0xf0 == 0x40;
    let is_wide = bytes & 0xf8 == 0x48;
    let bytes = select_unpredictable(has_rex, bytes >> 8, bytes);
    let is_escaped = bytes & 0xff == 0x0f;
    let index = select_unpredictable(is_escaped, (bytes >> 8 & 0xff) + 256, bytes & 0xff);
    let after_opcode = select_unpredictable(is_escaped, bytes >> 16, bytes >> 8) as u32;

    let entry = OPCODES.get(index as usize).filter(|entry| entry.length != 0)?;
    let has_no_base = after_opcode & 0x07c7 == 0x0504;
    let operand = OPERANDS.get(usize::from(after_opcode as u8))?;
    let operand = usize::from(*operand) + 4 * usize::from(has_no_base);
    let widening = select_unpredictable(is_wide, usize::from(entry.widening), 0);
    let fixed = usize::from(entry.length) + usize::from(has_rex) + widening;
    let length = fixed + (operand & usize::from(entry.modrm_mask));
    Some(Measured { length, class: entry.class, is_short: entry.length == 2, after_opcode })
}

impl Measured {
    #[inline(always)]
    pub fn instruction(&self) -> Instruction {
        let stored = select_unpredictable(
            self.is_short,
            (self.after_opcode as i8).into(),
            self.after_opcode as i32,
        );
        Instruction::new(
            self.length as u8,
            self.class,
            select_unpredictable(self.class.is_direct(), stored, 0),
        )
    }
}

#[inline(always)]
pub(super) fn decode(window: &[u8; WINDOW]) -> Option<Instruction> {
    measure(window).map(|measured| measured.instruction())
}
