//! Decodes Intel PT or BTS that arrives in 64-byte pieces, on a Cortex-M with no allocator.
//!
//! The debugger's file access (semihosting) stands in for a trace port and for the traced
//! machine's memory. The same program builds for the host, and must print the same there.
//!
//! ```text
//! ptdec-firmware packets|flow|bts TRACE CODE ADDRESS
//! ```
#![cfg_attr(target_os = "none", no_std, no_main)]
#![cfg_attr(
    not(all(feature = "packets", feature = "flow", feature = "bts")),
    allow(dead_code, reason = "a build for measuring leaves decoders out")
)]

#[cfg_attr(target_os = "none", path = "board.rs")]
#[cfg_attr(not(target_os = "none"), path = "host.rs")]
mod platform;

use core::hint::black_box;

use platform::system::fs::File;
use platform::system::io::{Read, Seek, SeekFrom};
use platform::system::{eprintln, println};
use ptdec_bts::{Layout, Walker};
use ptdec_core::x86::Mode;
use ptdec_core::{Block, Branch, Error, Event, FlowSink, Memory, Space};
use ptdec_pt::{Config, FlowDecoder, Memo, Packet, PacketDecoder, PacketSink};

/// Where the trace comes from.
struct Port {
    file: File,
    piece: [u8; 64],
}

impl Port {
    #[inline(never)]
    fn receive(&mut self) -> Option<&[u8]> {
        let count = self.file.read(&mut self.piece).ok().filter(|&count| count > 0)?;
        self.piece.get(..count)
    }
}

/// The traced machine's code.
struct Code {
    file: File,
    address: u64,
}

impl Memory for Code {
    #[inline(never)]
    fn read(&mut self, _: Space, address: u64, buffer: &mut [u8]) -> usize {
        let Some(offset) = address.checked_sub(self.address) else { return 0 };
        self.file.seek(SeekFrom::Start(offset)).and_then(|_| self.file.read(buffer)).unwrap_or(0)
    }
}

/// What is printed at the end. The hash is 64-bit FNV-1a over whole words: the address of each
/// instruction, or the offset and kind of each packet.
struct Summary {
    items: u64,
    events: u64,
    errors: u64,
    hash: u64,
}

impl Summary {
    fn add(&mut self, word: u64) {
        self.items += 1;
        self.hash = (self.hash ^ word).wrapping_mul(0x100_0000_01b3);
    }
}

// `black_box` keeps all that the decoders deliver, so that the sizes are those of a real use.
impl PacketSink for Summary {
    #[inline(never)]
    fn packet(&mut self, offset: u64, _: u8, packet: Packet) {
        self.add(offset << 8 | black_box(&packet).kind() as u64);
    }

    fn error(&mut self, error: &Error) {
        FlowSink::error(self, error);
    }
}

impl FlowSink for Summary {
    fn block(&mut self, block: &Block) {
        black_box(block).addresses().for_each(|ip| self.add(ip));
    }

    fn event(&mut self, event: &Event) {
        black_box(event);
        self.events += 1;
    }

    fn error(&mut self, error: &Error) {
        black_box(error);
        self.errors += 1;
    }
}

/// Decodes all that the port gives, and returns the size of the decoder's state. That state lies
/// on the stack.
type Job = fn(&mut Port, &mut Code, &Config, &mut Summary) -> usize;

fn packets(port: &mut Port, _: &mut Code, config: &Config, summary: &mut Summary) -> usize {
    let mut decoder = PacketDecoder::new(*config);
    while let Some(piece) = port.receive() {
        decoder.feed(piece, summary);
    }
    decoder.finish(summary);
    size_of_val(&decoder)
}

fn flow(port: &mut Port, code: &mut Code, config: &Config, summary: &mut Summary) -> usize {
    // Out of line, so that the copy of the configuration does not stay on the stack.
    #[inline(never)]
    fn decoder(config: &Config) -> FlowDecoder {
        FlowDecoder::new(*config)
    }
    let mut decoder = decoder(config);
    let mut memo = Memo::none();
    while let Some(piece) = port.receive() {
        decoder.feed(piece, code, &mut memo, summary);
    }
    decoder.finish(code, &mut memo, summary);
    size_of_val(&decoder) + size_of_val(&memo)
}

fn bts(port: &mut Port, code: &mut Code, _: &Config, summary: &mut Summary) -> usize {
    let mut decoder = ptdec_bts::Decoder::new(Layout::Bits64, 0);
    let mut walker = Walker::new(Mode::Bits64, &mut []);
    while let Some(piece) = port.receive() {
        decoder.feed(piece, &mut |offset: u64, branch: Branch| {
            walker.follow(offset, &branch, code, summary);
        });
    }
    summary.errors += u64::from(decoder.finish().is_err());
    size_of_val(&decoder) + size_of_val(&walker)
}

const JOBS: &[(&str, Job)] = &[
    #[cfg(feature = "packets")]
    ("packets", packets),
    #[cfg(feature = "flow")]
    ("flow", flow),
    #[cfg(feature = "bts")]
    ("bts", bts),
];

fn run<'a>(mut arguments: impl Iterator<Item = &'a str>) -> Result<(), &'static str> {
    let mut next = || arguments.next().ok_or("usage: packets|flow|bts TRACE CODE ADDRESS");
    let name = next()?;
    let (_, job) = black_box(JOBS).iter().find(|job| job.0 == name).ok_or("no such decoder")?;
    let file = platform::open(next()?).ok_or("cannot open the trace")?;
    let mut port = Port { file, piece: [0; 64] };
    let file = platform::open(next()?).ok_or("cannot open the code")?;
    let address = u64::from_str_radix(next()?.trim_start_matches("0x"), 16);
    let mut code = Code { file, address: address.map_err(|_| "the address is not hex")? };

    let mut summary = Summary { items: 0, events: 0, errors: 0, hash: 0xcbf2_9ce4_8422_2325 };
    let (config, mut state) = (black_box(Config::default()), 0);
    let used =
        platform::stack_use(&mut || state = job(&mut port, &mut code, &config, &mut summary));
    let Summary { items, events, errors, hash } = summary;
    println!("{items} items, {events} events, {errors} errors, hash {hash:016x}");
    if let Some(used) = used {
        eprintln!("state {state} stack {}", used.saturating_sub(state));
    }
    Ok(())
}

#[cfg_attr(target_os = "none", cortex_m_rt::entry)]
fn main() -> ! {
    let result = platform::with_arguments(|arguments| run(arguments));
    platform::system::process::exit(
        result.map_err(|why| eprintln!("error: {why}")).map_or(1, |()| 0),
    )
}
