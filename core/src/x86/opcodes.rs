//! What follows each opcode, from the opcode maps in the Intel SDM, volume 2, appendix A.

use super::Class;

/// The bytes that end an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Immediate {
    /// Always this many.
    Fixed(u8),
    /// 2 or 4, by operand size.
    Operand,
    /// 2, 4 or 8, by operand size.
    WideOperand,
    /// 2, 4 or 8, by address size.
    Address,
    /// As `Operand`, but always 4 in 64-bit code.
    Relative,
    /// As `Operand`, and a 2-byte segment.
    FarPointer,
}

/// The shape of an instruction after its opcode.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub modrm: bool,
    pub immediate: Immediate,
    pub class: Class,
}

use Immediate::{Address, FarPointer, Fixed, Operand, Relative, WideOperand};

const fn bare(immediate: Immediate) -> Option<Shape> {
    branch(Class::Other, immediate)
}

pub(super) const fn with_modrm(immediate: Immediate) -> Option<Shape> {
    Some(Shape { modrm: true, immediate, class: Class::Other })
}

pub(super) const fn branch(class: Class, immediate: Immediate) -> Option<Shape> {
    Some(Shape { modrm: false, immediate, class })
}

/// A one-byte opcode. `reg` is bits 5:3 of the byte after it. Prefixes and escapes give `None`.
pub(super) const fn primary(opcode: u8, reg: u8, long_mode: bool) -> Option<Shape> {
    match opcode {
        0x0f | 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3 => None,
        0x40..=0x4f | 0x60..=0x62 | 0x82 | 0x9a | 0xc4 | 0xc5 | 0xce | 0xd4..=0xd6 | 0xea
            if long_mode =>
        {
            None
        }
        0x00..=0x3f => match opcode & 7 {
            0..=3 => with_modrm(Fixed(0)),
            4 => bare(Fixed(1)),
            5 => bare(Operand),
            _ if long_mode => None,
            _ => bare(Fixed(0)),
        },
        0x62 | 0x63 | 0x84..=0x8f | 0xc4 | 0xc5 | 0xd0..=0xd3 | 0xd8..=0xdf | 0xfe => {
            with_modrm(Fixed(0))
        }
        0x6b | 0x80 | 0x82 | 0x83 | 0xc0 | 0xc1 | 0xc6 => with_modrm(Fixed(1)),
        0x69 | 0x81 | 0xc7 => with_modrm(Operand),
        0x6a | 0xa8 | 0xb0..=0xb7 | 0xd4 | 0xd5 | 0xe4..=0xe7 => bare(Fixed(1)),
        0x68 | 0xa9 => bare(Operand),
        0xa0..=0xa3 => bare(Address),
        0xb8..=0xbf => bare(WideOperand),
        0xc8 => bare(Fixed(3)),
        0xf6 => with_modrm(Fixed((reg < 2) as u8)),
        0xf7 => with_modrm(if reg < 2 { Operand } else { Fixed(0) }),
        0x70..=0x7f | 0xe0..=0xe3 => branch(Class::Conditional, Fixed(1)),
        0x9a => branch(Class::FarCall, FarPointer),
        0xc2 => branch(Class::Return, Fixed(2)),
        0xc3 => branch(Class::Return, Fixed(0)),
        0xca => branch(Class::FarReturn, Fixed(2)),
        0xcb => branch(Class::FarReturn, Fixed(0)),
        0xcc | 0xf1 => branch(Class::Interrupt, Fixed(0)),
        0xcd => branch(Class::Interrupt, Fixed(1)),
        0xce => branch(Class::InterruptOnOverflow, Fixed(0)),
        0xcf => branch(Class::InterruptReturn, Fixed(0)),
        0xe8 => branch(Class::Call, Relative),
        0xe9 => branch(Class::Jump, Relative),
        0xea => branch(Class::FarJump, FarPointer),
        0xeb => branch(Class::Jump, Fixed(1)),
        0xff => {
            let class = match reg {
                2 => Class::IndirectCall,
                3 => Class::FarCall,
                4 => Class::IndirectJump,
                5 => Class::FarJump,
                7 => return None,
                _ => Class::Other,
            };
            Some(Shape { modrm: true, immediate: Fixed(0), class })
        }
        _ => bare(Fixed(0)),
    }
}

/// Whether the shape of a one-byte opcode depends on the byte after it.
pub(super) const fn primary_looks_on(opcode: u8) -> bool {
    matches!(opcode, 0x8f | 0xf6 | 0xf7 | 0xff)
}

/// An opcode after `0f`, leaving aside those of [`secondary_looks_on`].
pub(super) const fn secondary(opcode: u8) -> Option<Shape> {
    match opcode {
        0x04 | 0x0a | 0x0c | 0x24..=0x27 | 0x36 | 0x38..=0x3f | 0x7a | 0x7b => None,
        0x05 | 0x34 => branch(Class::Syscall, Fixed(0)),
        0x07 | 0x35 => branch(Class::Sysret, Fixed(0)),
        0x80..=0x8f => branch(Class::Conditional, Relative),
        0x06 | 0x08 | 0x09 | 0x0b | 0x0e | 0x30..=0x33 | 0x37 | 0x77 => bare(Fixed(0)),
        0xa0..=0xa2 | 0xa8..=0xaa | 0xc8..=0xcf => bare(Fixed(0)),
        // A move to or from a control or debug register never has a memory operand.
        0x20..=0x23 => bare(Fixed(1)),
        0x0f | 0x70..=0x73 | 0xa4 | 0xac | 0xba | 0xc2 | 0xc4..=0xc6 => with_modrm(Fixed(1)),
        _ => with_modrm(Fixed(0)),
    }
}

/// Whether the shape or class of an opcode after `0f` depends on a prefix or the next byte.
pub(super) const fn secondary_looks_on(opcode: u8) -> bool {
    matches!(opcode, 0x01 | 0x22 | 0x78 | 0xae | 0xc7)
}

/// An opcode after a VEX, EVEX or XOP prefix that selects `map`.
pub(super) const fn extended(map: u8, opcode: u8, reg: u8) -> Option<Shape> {
    match (map, opcode) {
        (1, 0x77) => bare(Fixed(0)),
        (1, 0x70..=0x73 | 0xc2 | 0xc4..=0xc6) | (3 | 8, _) => with_modrm(Fixed(1)),
        // APX's promoted legacy instructions.
        (4, 0x24 | 0x2c | 0x6b | 0x80 | 0x83 | 0xc0 | 0xc1) => with_modrm(Fixed(1)),
        (4, 0x69 | 0x81 | 0xf6 | 0xf7) => primary(opcode, reg, true),
        (1 | 2 | 4..=6 | 9, _) => with_modrm(Fixed(0)),
        (7 | 10, _) => with_modrm(Fixed(4)),
        _ => None,
    }
}

/// The length of a ModRM byte with its SIB byte and displacement, for 32- and 64-bit addresses.
pub(super) const fn operand_length(modrm: u8, sib: u8) -> u8 {
    let has_sib = modrm & 7 == 4;
    let base = if has_sib { sib & 7 } else { modrm & 7 };
    let displacement = match modrm >> 6 {
        3 => return 1,
        1 => 1,
        0 if base != 5 => 0,
        _ => 4,
    };
    1 + has_sib as u8 + displacement
}

/// The same for 16-bit addresses.
pub(super) const fn short_operand_length(modrm: u8) -> u8 {
    match modrm >> 6 {
        1 => 2,
        2 => 3,
        0 if modrm & 7 == 6 => 3,
        _ => 1,
    }
}
