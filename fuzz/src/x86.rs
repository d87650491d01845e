//! x86 lengths and branch targets, against iced-x86.

use iced_x86::{Decoder, DecoderOptions};
use ptdec_core::Cause;
use ptdec_core::x86::{self, Mode};

/// The input starts with an instruction, in any mode.
pub fn check(bytes: &[u8]) {
    for mode in [Mode::Bits16, Mode::Bits32, Mode::Bits64] {
        let ours = x86::decode(bytes, mode);
        if let Ok(instruction) = ours {
            let length = usize::from(instruction.length);
            assert!((1..=15).contains(&length));
            assert_eq!(x86::decode(&bytes[..length], mode), ours, "later bytes matter");
            assert_eq!(x86::decode(&bytes[..length - 1], mode), Err(Cause::NoMemory));
        }
        let theirs = Decoder::with_ip(mode.bits(), bytes, 0x1000, DecoderOptions::NONE).decode();
        if theirs.is_invalid() {
            continue;
        }
        let ours = ours.unwrap_or_else(|cause| panic!("{mode:?} {:?}: {cause}", theirs.code()));
        assert_eq!(usize::from(ours.length), theirs.len(), "{mode:?} {:?}", theirs.code());
        if let (Mode::Bits64, Some(target)) = (mode, ours.target(0x1000, mode)) {
            assert_eq!(target, theirs.near_branch_target());
        }
    }
}
