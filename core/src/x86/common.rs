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

/// The operand length for each ModRM byte. It is 2 before a SIB byte without a base, which adds 4.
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

/// The length, and whether a ModRM byte follows, of each one-byte opcode that is no branch. The
/// length is 0 for any other byte.
#[allow(clippy::indexing_slicing, reason = "evaluated while compiling")]
static ORDINARY: [[u8; 2]; 256] = {
    let mut table = [[0; 2]; 256];
    let mut index = 0;
    while index < 256 {
        if let Entry { length, modrm_mask, class: Class::Other, .. } = OPCODES[index] {
            table[index] = [length, modrm_mask];
        }
        index += 1;
    }
    table
};

/// Whether these are a ModRM byte and a SIB byte without a base, which adds four bytes.
#[inline(always)]
fn has_no_base(from_modrm: u32) -> bool {
    from_modrm & 0x07c7 == 0x0504
}

#[inline(always)]
fn operand_length(modrm: u8) -> u8 {
    OPERANDS.get(usize::from(modrm)).copied().unwrap_or(0)
}

/// The length of the commonest instructions: those with a one-byte opcode that do not branch.
///
/// The next instruction waits for it, so what is rare is refused rather than added.
#[inline(always)]
pub(crate) fn ordinary_length(window: &[u8; WINDOW]) -> Option<usize> {
    const REX_W_MOV_IMMEDIATE: u32 = 0xb848;
    let bytes = u32::from_le_bytes(*window.first_chunk()?);
    let has_rex = bytes & 0xf0 == 0x40;
    let from_opcode = select_unpredictable(has_rex, bytes >> 8, bytes);
    let [opcode, modrm, ..] = from_opcode.to_le_bytes();
    let &[fixed, modrm_mask] = ORDINARY.get(usize::from(opcode))?;
    if fixed == 0 || has_no_base(from_opcode >> 8) || bytes & 0xf8f8 == REX_W_MOV_IMMEDIATE {
        return None;
    }
    let operand = usize::from(operand_length(modrm)) & usize::from(modrm_mask);
    Some(usize::from(has_rex) + usize::from(fixed) + operand)
}

#[inline(always)]
pub(super) fn decode(window: &[u8; WINDOW]) -> Option<Instruction> {
    let bytes = u64::from_le_bytes(*window.first_chunk()?);
    // Most spans end in one of these.
    if bytes & 0xf0 == 0x70 {
        return Some(Instruction::new(2, Class::Conditional, ((bytes >> 8) as i8).into()));
    } else if bytes & 0xf0ff == 0x800f {
        return Some(Instruction::new(6, Class::Conditional, (bytes >> 16) as i32));
    }
    let has_rex = bytes & 0xf0 == 0x40;
    let is_wide = bytes & 0xf8 == 0x48;
    let bytes = select_unpredictable(has_rex, bytes >> 8, bytes);
    let is_escaped = bytes & 0xff == 0x0f;
    let index = select_unpredictable(is_escaped, (bytes >> 8 & 0xff) + 256, bytes & 0xff);
    let after_opcode = select_unpredictable(is_escaped, bytes >> 16, bytes >> 8) as u32;

    let entry = OPCODES.get(index as usize).filter(|entry| entry.length != 0)?;
    let operand = operand_length(after_opcode as u8) | u8::from(has_no_base(after_opcode)) << 2;
    let widening = select_unpredictable(is_wide, entry.widening, 0);
    let fixed = entry.length.wrapping_add(has_rex.into()).wrapping_add(widening);
    let stored =
        select_unpredictable(entry.length == 2, (after_opcode as i8).into(), after_opcode as i32);
    let displacement = select_unpredictable(entry.class.is_direct(), stored, 0);
    Some(Instruction::new(
        fixed.wrapping_add(operand & entry.modrm_mask),
        entry.class,
        displacement,
    ))
}
