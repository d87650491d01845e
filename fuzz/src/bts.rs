//! BTS: records, and the instructions between them.

use ptdec_bts::{Decoder, Layout, Walker};
use ptdec_core::x86::Mode;
use ptdec_core::{Branch, Region};

use crate::pt::support::Flow;
use crate::{CODE_ADDRESS, split};

/// The input holds settings, code and records. Chunks and the cache's size change no result.
pub fn check(input: &[u8]) {
    let Some(([width, chunk, ..], code, records)) = split(input) else { return };
    let (layout, mode, address) = match width % 2 {
        0 => (Layout::Bits64, Mode::Bits64, CODE_ADDRESS),
        _ => (Layout::Bits32, Mode::Bits32, CODE_ADDRESS & 0xffff_ffff),
    };
    let decode = |chunk: usize, storage: &mut [u64]| {
        let (mut decoder, mut walker) = (Decoder::new(layout, 0), Walker::new(mode, storage));
        let (mut code, mut flow, mut kinds) = (Region::new(address, code), Flow::default(), vec![]);
        let mut follow = |offset: u64, branch: Branch| {
            kinds.push((branch, walker.follow(offset, &branch, &mut code, &mut flow)));
        };
        for chunk in records.chunks(chunk) {
            assert_eq!(decoder.feed(chunk, &mut follow), chunk.len());
        }
        assert_eq!(decoder.finish().is_ok(), records.len().is_multiple_of(layout.record_size()));
        (flow, kinds)
    };
    assert_eq!(decode(usize::MAX, &mut []), decode(usize::from(chunk) + 1, &mut [0; 64]));
}
