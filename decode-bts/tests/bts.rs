//! Records and walking, on hand-written code.

use ptdec_bts::{BranchSink, Decoder, Layout, Walker};
use ptdec_core::x86::Mode;
use ptdec_core::{Block, Branch, BranchKind, Cause, Error, Event, FlowSink, Region};

#[derive(Default)]
struct Paced {
    seen: Vec<(u64, u64, u64, bool)>,
    limit: usize,
}

impl BranchSink for Paced {
    fn branch(&mut self, offset: u64, branch: Branch) {
        self.seen.push((offset, branch.from, branch.to, branch.predicted.unwrap()));
    }
    fn wants_pause(&self) -> bool {
        self.seen.len() >= self.limit
    }
}

#[test]
fn records_come_back_in_any_chunks_and_with_pauses() {
    let mut random = fastrand::Rng::with_seed(24);
    for layout in [Layout::Bits32, Layout::Bits64] {
        let width = layout.record_size() / 3;
        let (mut bytes, mut want) = (Vec::new(), Vec::new());
        for _ in 0..200 {
            let mask = if random.u8(..8) == 0 { 0 } else { u64::MAX >> (64 - 8 * width) };
            let [from, to, flags] = [(); 3].map(|()| random.u64(..) & mask);
            if mask != 0 {
                want.push((100 + bytes.len() as u64, from, to, flags & 16 != 0));
            }
            [from, to, flags].iter().for_each(|word| bytes.extend(&word.to_le_bytes()[..width]));
        }
        let whole = bytes.len() as u64;
        bytes.extend([1, 2, 3]);
        for (size, stride) in [(1, 1), (7, 1), (25, 2), (4096, 3), (9999, 9999)] {
            let (mut decoder, mut sink) = (Decoder::new(layout, 100), Paced::default());
            for mut chunk in bytes.chunks(size) {
                while !chunk.is_empty() {
                    sink.limit = sink.seen.len() + stride;
                    chunk = &chunk[decoder.feed(chunk, &mut sink)..];
                }
            }
            assert_eq!(sink.seen, want, "{layout:?} by {size}");
            assert_eq!(decoder.finish(), Err(Error::new(100 + whole, Cause::Truncated)));
        }
    }
}

#[derive(Default)]
struct Text(Vec<String>);

impl FlowSink for Text {
    fn block(&mut self, block: &Block) {
        self.0.extend(block.addresses().map(|ip| format!("{ip:x}")));
    }
    fn event(&mut self, event: &Event) {
        self.0.push(event.kind.name().into());
    }
    fn error(&mut self, error: &Error) {
        self.0.push(format!("{}@{:x}", error.cause.name(), error.ip.unwrap()));
    }
}

#[test]
fn the_code_gives_kinds_and_the_instructions_between() {
    const KERNEL: u64 = 0xffff_ffff_8100_0000;
    // 10: nop  11: jz 10  13: call 1b  18: syscall  1a: nop  1b: nop  1c: ret
    let code = [0x90, 0x74, 0xfd, 0xe8, 3, 0, 0, 0, 0x0f, 0x05, 0x90, 0x90, 0xc3];
    type Records<'a> = &'a [(u64, u64)];
    let cases: [(&str, Records, &str); _] = [
        (
            "kinds",
            &[(0, 0x10), (0x11, 0x10), (0x13, 0x1b), (0x1c, 0x18)],
            "enabled - 10 11 conditional 10 11 13 call 1b 1c return",
        ),
        ("unrecorded system call", &[(0x1c, 0x18), (0x1c, 0x10)], "1c return 18 1a 1b 1c return"),
        (
            "way back only",
            &[(0x1c, 0x18), (KERNEL, 0x1a), (0x1c, 0x10)],
            "1c return 18 enabled - 1a 1b 1c return",
        ),
        ("interrupt", &[(0, 0x1a), (0x1b, KERNEL)], "enabled - 1a async-branch async"),
        ("interrupt at a branch", &[(0, 0x10), (0x11, KERNEL)], "enabled - 10 async-branch async"),
        ("end", &[(0, 0x18), (0x18, 0)], "enabled - 18 disabled syscall"),
        ("missing record", &[(0, 0x10), (0x1c, 0x18)], "enabled - trace-mismatch@13 1c return"),
        (
            "missing code",
            &[(0, 0x500), (0x502, 0x10), (0x11, 0x10)],
            "enabled - no-memory@500 - 10 11 conditional",
        ),
    ];
    for ((name, records, want), words) in cases.into_iter().flat_map(|case| [(case, 0), (case, 9)])
    {
        let mut storage = vec![u64::MAX; words];
        let (mut walker, mut text) = (Walker::new(Mode::Bits64, &mut storage), Text::default());
        for &(from, to) in records {
            let kind =
                walker.follow(0, &Branch::new(from, to), &mut Region::new(0x10, &code), &mut text);
            text.0.push(kind.map_or("-", BranchKind::name).into());
        }
        assert_eq!(text.0.join(" "), want, "{name}");
    }
}
