//! Decodes a trace in each of the ways that must give the same result.

use ptdec_core::{Block, Error, Event, FlowSink, Memory};
use ptdec_pt::{
    Config, FlowDecoder, FlowItem, Memo, Packet, PacketDecoder, PacketKind, PacketSink,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flow {
    pub items: Vec<FlowItem>,
    /// Each change of time, with the number of items before it.
    pub times: Vec<(usize, u64)>,
    pub packets: u64,
    pause_at: Option<usize>,
}

impl Flow {
    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.items
            .iter()
            .filter_map(|item| if let FlowItem::Block(one) = item { Some(one) } else { None })
    }

    pub fn errors(&self) -> impl Iterator<Item = &Error> {
        self.items
            .iter()
            .filter_map(|item| if let FlowItem::Error(one) = item { Some(one) } else { None })
    }

    pub fn ips(&self) -> Vec<u64> {
        self.blocks().flat_map(Block::addresses).collect()
    }
}

impl FlowSink for Flow {
    fn block(&mut self, block: &Block) {
        self.items.push(FlowItem::Block(*block));
    }
    fn event(&mut self, event: &Event) {
        self.items.push(FlowItem::Event(*event));
    }
    fn error(&mut self, error: &Error) {
        self.items.push(FlowItem::Error(*error));
    }
    fn skipped(&mut self, offset: u64, bytes: u64) {
        self.items.push(FlowItem::Skipped { offset, bytes });
    }
    fn time(&mut self, tsc: u64) {
        self.times.push((self.items.len(), tsc));
    }
    fn wants_pause(&self) -> bool {
        self.pause_at.is_some_and(|count| self.items.len() >= count)
    }
}

/// One way of decoding.
#[derive(Clone, Copy, Debug)]
pub struct Way {
    pub chunk: usize,
    pub memo_words: usize,
    pub pauses: bool,
}

pub const PLAIN: Way = Way { chunk: usize::MAX, memo_words: 0, pauses: false };

pub const OTHER_WAYS: [Way; 6] = [
    Way { memo_words: 1 << 15, ..PLAIN },
    Way { memo_words: 820, ..PLAIN },
    Way { chunk: 1, memo_words: 1 << 12, pauses: false },
    Way { chunk: 7, memo_words: 0, pauses: true },
    Way { chunk: 61, memo_words: 1 << 12, pauses: true },
    Way { chunk: 4096, memo_words: 1 << 12, pauses: false },
];

pub fn flow(config: Config, trace: &[u8], memory: &mut impl Memory, way: Way) -> Flow {
    // Storage may hold anything.
    let mut storage = vec![0x0102_0304_0506_0708; way.memo_words];
    let (mut memo, mut decoder) = (Memo::new(&mut storage), FlowDecoder::new(config));
    let mut sink = Flow::default();
    let go_on = |sink: &mut Flow| sink.pause_at = way.pauses.then_some(sink.items.len() + 1);
    for mut chunk in trace.chunks(way.chunk) {
        while !chunk.is_empty() {
            go_on(&mut sink);
            chunk = &chunk[decoder.feed(chunk, memory, &mut memo, &mut sink)..];
        }
    }
    while !decoder.finish(memory, &mut memo, &mut sink) {
        go_on(&mut sink);
    }
    Flow { packets: decoder.packets(), pause_at: None, ..sink }
}

/// The flow, having checked that every way gives the same.
#[track_caller]
pub fn flow_every_way(config: Config, trace: &[u8], memory: &mut impl Memory) -> Flow {
    let plain = flow(config, trace, memory, PLAIN);
    for way in OTHER_WAYS {
        let other = flow(config, trace, memory, way);
        let first = plain.items.iter().zip(&other.items).find(|(plain, other)| plain != other);
        assert!(plain == other, "{way:?}: {first:x?} in {:02x?}", &trace[..trace.len().min(200)]);
    }
    let items: Vec<_> = FlowDecoder::iter(config, trace, memory, &mut Memo::none()).collect();
    assert!(items == plain.items, "the iterator differs");
    plain
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PacketLog {
    pub packets: Vec<(u64, u8, Packet)>,
    pub errors: Vec<Error>,
    pub skipped: Vec<(u64, u64)>,
    pause_at: Option<usize>,
}

impl PacketSink for PacketLog {
    fn packet(&mut self, offset: u64, size: u8, packet: Packet) {
        self.packets.push((offset, size, packet));
    }
    fn error(&mut self, error: &Error) {
        self.errors.push(*error);
    }
    fn skipped(&mut self, offset: u64, bytes: u64) {
        self.skipped.push((offset, bytes));
    }
    fn wants_pause(&self) -> bool {
        self.pause_at.is_some_and(|count| self.packets.len() >= count)
    }
}

fn packets(config: Config, trace: &[u8], way: Way) -> PacketLog {
    let (mut decoder, mut sink) = (PacketDecoder::new(config), PacketLog::default());
    let go_on = |sink: &mut PacketLog| sink.pause_at = way.pauses.then_some(sink.packets.len() + 1);
    for mut chunk in trace.chunks(way.chunk) {
        while !chunk.is_empty() {
            go_on(&mut sink);
            chunk = &chunk[decoder.feed(chunk, &mut sink)..];
        }
    }
    while !decoder.finish(&mut sink) {
        go_on(&mut sink);
    }
    PacketLog { pause_at: None, ..sink }
}

struct Counts([u64; PacketKind::ALL.len()]);

impl PacketSink for Counts {
    fn packet(&mut self, _: u64, _: u8, packet: Packet) {
        self.counted(packet.kind(), 1);
    }
    fn error(&mut self, _: &Error) {}
    fn needs_each(&self) -> bool {
        false
    }
    fn counted(&mut self, kind: PacketKind, count: u64) {
        self.0[kind as usize] += count;
    }
}

/// The packets, having checked that every way gives the same.
#[track_caller]
pub fn packets_every_way(mut config: Config, trace: &[u8]) -> PacketLog {
    let whole = packets(config, trace, PLAIN);
    for way in OTHER_WAYS {
        config.plain_kernels = !config.plain_kernels;
        assert_eq!(packets(config, trace, way), whole, "{way:?}");
    }
    let (mut decoder, mut counts) = (PacketDecoder::new(config), Counts([0; _]));
    decoder.feed(trace, &mut counts);
    decoder.finish(&mut counts);
    whole.packets.iter().for_each(|one| counts.0[one.2.kind() as usize] -= 1);
    assert_eq!(counts.0, [0; _]);
    let iterated: Vec<_> = PacketDecoder::iter(config, trace).flatten().collect();
    assert!(iterated.into_iter().eq(whole.packets.iter().map(|&(at, _, packet)| (at, packet))));
    whole
}

pub fn from_hex(text: &str) -> Vec<u8> {
    let digits: Vec<u8> =
        text.chars().filter_map(|one| one.to_digit(16)).map(|one| one as u8).collect();
    digits.chunks(2).map(|pair| pair[0] << 4 | pair[1]).collect()
}
