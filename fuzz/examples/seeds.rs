//! Writes the seeds that our own encoders make into `corpus/`.

use std::path::Path;
use std::{fs, io};

use fastrand::Rng;
use ptdec_core::perf::{Attr, Body, ByteOrder, Misc, Sample, SampleFormat, SampleId, Task};
use ptdec_core::{Block, Region};
use ptdec_fuzz::CODE_ADDRESS;
use ptdec_pt::{Config, FlowDecoder, FlowItem, Ip, Memo, Packet};

#[path = "../../decode-pt/tests/pt/program.rs"]
mod program;

fn write(target: &str, name: &str, bytes: &[u8]) -> io::Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&folder)?;
    fs::write(folder.join(name).with_extension("seed"), bytes)
}

fn with_code(settings: [u8; 4], code: &[u8], trace: &[u8]) -> Vec<u8> {
    [&settings, &(code.len() as u16).to_le_bytes()[..], code, trace].concat()
}

/// A short run of a short program.
fn run(random: &mut Rng) -> (Vec<u8>, Vec<u8>) {
    let programs = std::iter::repeat_with(|| program::Program::random(random));
    let program = programs.take(50).min_by_key(|program| program.code.len()).unwrap();
    let style = program::random_style(random);
    let (trace, _) = program.run(random, style, 300);
    (program.code, trace)
}

/// The packets that a plain run lacks, each in a place where it is allowed.
fn events() -> Vec<u8> {
    use Packet::*;
    let ip = |offset| Ip::compress(CODE_ADDRESS + offset, 0);
    let groups: [&[Packet]; _] = [
        &[Psb, Pip { cr3: 0x1000, non_root: false }, Vmcs { base: 0x2000 }, Fup(ip(0)), PsbEnd],
        &[ModeTsx { in_tx: true, abort: false }, Fup(ip(1))],
        &[Ptw { payload: 7, size: 4, has_ip: true }, Fup(ip(2))],
        &[ModeTsx { in_tx: false, abort: true }, Fup(ip(7)), Tip(ip(0))],
        &[Trig { fired: 1, more: false, has_ip: false, instructions: Some(1) }],
        &[Evd { subtype: 0, payload: 9 }, Cfe { subtype: 1, vector: 14, has_ip: false }],
        &[Fup(ip(2)), TipPgd(Ip::SUPPRESSED), Mnt { payload: 1 }, Pad],
        &[Mwait { hints: 1, extensions: 1 }, Pwre { state: 1, sub_state: 0, hardware: false }],
        &[Exstop { has_ip: false }],
        &[Pwrx { last: 1, deepest: 1, interrupt: true, store: false, autonomous: false }],
        &[Bbp { block: 1, size: 8 }, Bip { id: 0, payload: 5, size: 8 }, Bep { has_ip: false }],
        &[Overflow, Fup(ip(0)), TipPgd(ip(1)), Stop],
    ];
    groups.concat().iter().flat_map(|packet| packet.encode(&mut [0; 16]).to_vec()).collect()
}

fn bts(code: &[u8], trace: &[u8]) -> Vec<u8> {
    let mut memo = Memo::none();
    let flow =
        FlowDecoder::iter(Config::default(), trace, Region::new(CODE_ADDRESS, code), &mut memo);
    let branches = flow.filter_map(|item| match item {
        FlowItem::Block(block) => Block::branch(&block),
        _ => None,
    });
    branches.take(12).flat_map(|one| [one.from, one.to, 0]).flat_map(u64::to_le_bytes).collect()
}

fn records(order: ByteOrder) -> Vec<u8> {
    let mut attr = Attr::new(Attr::SOFTWARE, 0);
    attr.sample_type = SampleFormat::from_bits_retain(0x1ff_ffff) - SampleFormat::WEIGHT;
    let mut bytes = vec![u8::from(order == ByteOrder::Big)];
    attr.encode(order, &mut bytes);
    Sample::default().encode(&attr, order, &mut bytes).unwrap();
    for body in [Body::Comm(Task { pid: 1, tid: 2 }, b"name"), Body::TextPoke(9, b"a", b"bc")] {
        let trailer = Some((&attr, &SampleId::default()));
        body.encode(Misc::empty(), trailer, order, &mut bytes).unwrap();
    }
    bytes
}

fn main() -> io::Result<()> {
    // nop; nop; ptwrite eax; nop; jz back to the start; ret
    let code = vec![0x90, 0x90, 0xf3, 0x0f, 0xae, 0xe0, 0x90, 0x74, 0xf7, 0xc3];
    let mut random = Rng::with_seed(1);
    let cases =
        [("events", (code, events())), ("run-1", run(&mut random)), ("run-2", run(&mut random))];
    for (name, (code, trace)) in &cases {
        write("pt_packets", name, trace)?;
        write("pt_flow", name, &with_code([1, 0, 0, 0x80], code, trace))?;
        write("pt_twins", name, &with_code([0xff, 3, 2, 0x80], code, trace))?;
    }
    let (_, (code, trace)) = &cases[1];
    write("bts", "run", &with_code([0, 6, 0, 0], code, &bts(code, trace)))?;
    write("x86", "call", &[0xe8, 0x10, 0, 0, 0])?;
    write("x86", "evex", &[0x62, 0xf1, 0x7c, 0x48, 0x10, 0x44, 0x24, 0x01])?;
    write("records", "little", &records(ByteOrder::Little))?;
    write("records", "big", &records(ByteOrder::Big))
}
