//! The records other than samples.

use super::header::Content;
use super::wire::{Length, pad};
use super::{Attr, Aux, Auxtrace, BuildId, ByteOrder, Error, Fields, Fork, Ksymbol, Lost, Misc};
use super::{Mmap, Output, Record, RecordType as Type, SampleId, Task, Throttle, TimeConv, Words};

/// How MMAP2 identifies the mapped file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileId<'a> {
    /// By where it was stored.
    Inode {
        /// The device's major number.
        major: u32,
        /// The device's minor number.
        minor: u32,
        /// The inode's number.
        inode: u64,
        /// Tells apart files that reused the inode.
        generation: u64,
    },
    /// By its build id, of at most 20 bytes.
    BuildId(&'a [u8]),
}

/// MMAP2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mmap2<'a> {
    /// Who mapped what, and where.
    pub map: Mmap,
    /// Which file it is.
    pub file: FileId<'a>,
    /// `PROT_` bits: 1 read, 2 write, 4 execute.
    pub protection: u32,
    /// `MAP_` bits: 1 shared, 2 private.
    pub flags: u32,
    /// The file's path.
    pub name: &'a [u8],
}

/// What a record says. Names come without their NUL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Body<'a> {
    /// A map and its file's path.
    Mmap(Mmap, &'a [u8]),
    /// A map, its protection and its file's identity.
    Mmap2(Mmap2<'a>),
    /// A thread's new name.
    Comm(Task, &'a [u8]),
    /// A new thread.
    Fork(Fork),
    /// A thread's end.
    Exit(Fork),
    /// Records dropped from a full ring.
    Lost(Lost),
    /// How many samples were dropped.
    LostSamples(u64),
    /// Sampling stops, since it came too fast.
    Throttle(Throttle),
    /// Sampling goes on.
    Unthrottle(Throttle),
    /// New data in the AUX ring.
    Aux(Aux),
    /// The thread for which tracing starts.
    ItraceStart(Task),
    /// A context switch of the trailer's thread.
    Switch,
    /// The same, with the thread that it switches from or to.
    SwitchCpuWide(Task),
    /// Kernel code made at run time, and its name.
    Ksymbol(Ksymbol, &'a [u8]),
    /// A change to kernel code: its address, the old bytes and the new.
    TextPoke(u64, &'a [u8], &'a [u8]),
    /// In a pipe: an event and its ids.
    HeaderAttr(Attr, Words<'a>),
    /// In a pipe: this many bytes of tracing data follow the record.
    HeaderTracingData(u32),
    /// A build id and its file's path.
    HeaderBuildId(BuildId, &'a [u8]),
    /// In a pipe: a feature's number and content.
    HeaderFeature(u64, &'a [u8]),
    /// The end of one pass over the rings, and what ptdec's writer adds to it.
    FinishedRound(&'a [u8]),
    /// Four words for each event id: the id, its ring, and its processor and thread or -1.
    IdIndex(Words<'a>),
    /// The kind of AUX data (1 PT, 2 BTS) and its settings.
    AuxtraceInfo(u32, Words<'a>),
    /// AUX data follows the record.
    Auxtrace(Auxtrace),
    /// How the TSC becomes time.
    TimeConv(TimeConv),
    /// A piece of a zstd stream. It is written as COMPRESSED, and read from COMPRESSED2 too.
    Compressed(&'a [u8]),
    /// Any other type, with all that follows its header. A later version may give it a variant.
    Other(Type, &'a [u8]),
}

impl<'a> Record<'a> {
    /// What the record says. For a SAMPLE, use [`Sample::parse`](super::Sample::parse).
    pub fn body(&self) -> Result<Body<'a>, Error> {
        read(self.kind(), self.header().misc, &mut self.fields()).ok_or(Error::Fields)
    }
}

fn read<'a>(kind: Type, misc: Misc, fields: &mut Fields<'a>) -> Option<Body<'a>> {
    let last_words = |fields: &Fields<'a>| Words::new(fields.rest(), fields.order());
    Some(match kind {
        Type::MMAP => Body::Mmap(fields.read()?, fields.name()?),
        Type::MMAP2 => Body::Mmap2(Mmap2 {
            map: fields.read()?,
            file: FileId::read(misc, fields)?,
            protection: fields.read()?,
            flags: fields.read()?,
            name: fields.name()?,
        }),
        Type::COMM => Body::Comm(fields.read()?, fields.name()?),
        Type::FORK => Body::Fork(fields.read()?),
        Type::EXIT => Body::Exit(fields.read()?),
        Type::LOST => Body::Lost(fields.read()?),
        Type::LOST_SAMPLES => Body::LostSamples(fields.read()?),
        Type::THROTTLE => Body::Throttle(fields.read()?),
        Type::UNTHROTTLE => Body::Unthrottle(fields.read()?),
        Type::AUX => Body::Aux(fields.read()?),
        Type::ITRACE_START => Body::ItraceStart(fields.read()?),
        Type::SWITCH => Body::Switch,
        Type::SWITCH_CPU_WIDE => Body::SwitchCpuWide(fields.read()?),
        Type::KSYMBOL => Body::Ksymbol(fields.read()?, fields.name()?),
        Type::TEXT_POKE => {
            let (address, [old, new]) = (fields.read()?, fields.read::<[u16; 2]>()?);
            Body::TextPoke(address, fields.bytes(old.into())?, fields.bytes(new.into())?)
        }
        Type::HEADER_ATTR => Body::HeaderAttr(Attr::read(fields)?, last_words(fields)),
        Type::HEADER_TRACING_DATA => Body::HeaderTracingData(fields.read()?),
        Type::HEADER_BUILD_ID => Body::HeaderBuildId(fields.read()?, fields.name()?),
        Type::HEADER_FEATURE => Body::HeaderFeature(fields.read()?, fields.rest()),
        Type::FINISHED_ROUND => Body::FinishedRound(fields.rest()),
        Type::ID_INDEX => {
            let count = fields.read::<u64>()?.checked_mul(4)?;
            Body::IdIndex(fields.words(count)?)
        }
        Type::AUXTRACE_INFO => {
            let [kind, _] = fields.read()?;
            Body::AuxtraceInfo(kind, last_words(fields))
        }
        Type::AUXTRACE => Body::Auxtrace(fields.read()?),
        Type::TIME_CONV => Body::TimeConv(fields.read()?),
        Type::COMPRESSED => Body::Compressed(fields.rest()),
        Type::COMPRESSED2 => Body::Compressed(fields.read().and_then(|size| fields.bytes(size))?),
        _ => Body::Other(kind, fields.rest()),
    })
}

impl<'a> FileId<'a> {
    fn read(misc: Misc, fields: &mut Fields<'a>) -> Option<Self> {
        if misc.contains(Misc::MMAP_BUILD_ID) {
            let [size, ..] = fields.read::<[u8; 4]>()?;
            return Some(Self::BuildId(fields.bytes(20)?.get(..size.into())?));
        }
        let ([major, minor], [inode, generation]) = (fields.read()?, fields.read()?);
        Some(Self::Inode { major, minor, inode, generation })
    }

    fn write(&self, order: ByteOrder, out: &mut impl Output) {
        match *self {
            Self::Inode { major, minor, inode, generation } => {
                order.write([major, minor], out);
                order.write([inode, generation], out);
            }
            Self::BuildId(id) => {
                let mut padded = [0; 20];
                let size = padded.iter_mut().zip(id).map(|(to, from)| *to = *from).count();
                out.put(&[size as u8, 0, 0, 0]);
                out.put(&padded);
            }
        }
    }
}

impl Body<'_> {
    /// The type of the record that holds it.
    pub fn kind(&self) -> Type {
        match self {
            Self::Mmap(..) => Type::MMAP,
            Self::Mmap2(..) => Type::MMAP2,
            Self::Comm(..) => Type::COMM,
            Self::Fork(..) => Type::FORK,
            Self::Exit(..) => Type::EXIT,
            Self::Lost(..) => Type::LOST,
            Self::LostSamples(..) => Type::LOST_SAMPLES,
            Self::Throttle(..) => Type::THROTTLE,
            Self::Unthrottle(..) => Type::UNTHROTTLE,
            Self::Aux(..) => Type::AUX,
            Self::ItraceStart(..) => Type::ITRACE_START,
            Self::Switch => Type::SWITCH,
            Self::SwitchCpuWide(..) => Type::SWITCH_CPU_WIDE,
            Self::Ksymbol(..) => Type::KSYMBOL,
            Self::TextPoke(..) => Type::TEXT_POKE,
            Self::HeaderAttr(..) => Type::HEADER_ATTR,
            Self::HeaderTracingData(..) => Type::HEADER_TRACING_DATA,
            Self::HeaderBuildId(..) => Type::HEADER_BUILD_ID,
            Self::HeaderFeature(..) => Type::HEADER_FEATURE,
            Self::FinishedRound(..) => Type::FINISHED_ROUND,
            Self::IdIndex(..) => Type::ID_INDEX,
            Self::AuxtraceInfo(..) => Type::AUXTRACE_INFO,
            Self::Auxtrace(..) => Type::AUXTRACE,
            Self::TimeConv(..) => Type::TIME_CONV,
            Self::Compressed(..) => Type::COMPRESSED,
            Self::Other(kind, _) => *kind,
        }
    }

    /// Appends the whole record, padded to a multiple of 8 unless it is compressed. Give the
    /// kernel's types a `trailer`: the event, and the values for the fields that it selects.
    pub fn encode(
        &self,
        mut misc: Misc,
        trailer: Option<(&Attr, &SampleId)>,
        order: ByteOrder,
        out: &mut impl Output,
    ) -> Result<(), Error> {
        if let Self::Mmap2(map) = self {
            misc.set(Misc::MMAP_BUILD_ID, matches!(map.file, FileId::BuildId(_)));
        }
        (self, trailer).encode_record(self.kind(), misc, order, out)
    }

    fn write_fields(&self, order: ByteOrder, out: &mut impl Output) {
        match *self {
            Self::Mmap(map, _) => order.write(map, out),
            Self::Mmap2(Mmap2 { map, file, protection, flags, name: _ }) => {
                order.write(map, out);
                file.write(order, out);
                order.write([protection, flags], out);
            }
            Self::Comm(task, _) | Self::ItraceStart(task) | Self::SwitchCpuWide(task) => {
                order.write(task, out);
            }
            Self::Fork(fork) | Self::Exit(fork) => order.write(fork, out),
            Self::Lost(lost) => order.write(lost, out),
            Self::LostSamples(count) => order.write(count, out),
            Self::Throttle(throttle) | Self::Unthrottle(throttle) => order.write(throttle, out),
            Self::Aux(aux) => order.write(aux, out),
            Self::Switch => {}
            Self::Ksymbol(symbol, _) => order.write(symbol, out),
            Self::TextPoke(address, old, new) => {
                order.write(address, out);
                order.write([old.len() as u16, new.len() as u16], out);
                out.put(old);
                out.put(new);
            }
            Self::HeaderAttr(attr, ids) => {
                attr.encode(order, out);
                ids.write(order, out);
            }
            Self::HeaderTracingData(size) => order.write(size, out),
            Self::HeaderBuildId(id, _) => order.write(id, out),
            Self::HeaderFeature(number, content) => {
                order.write(number, out);
                out.put(content);
            }
            Self::IdIndex(entries) => {
                order.write(entries.len() as u64 / 4, out);
                entries.write(order, out);
            }
            Self::AuxtraceInfo(kind, settings) => {
                order.write([kind, 0], out);
                settings.write(order, out);
            }
            Self::Auxtrace(trace) => order.write(trace, out),
            Self::TimeConv(conversion) => order.write(conversion, out),
            Self::FinishedRound(bytes) | Self::Compressed(bytes) | Self::Other(_, bytes) => {
                out.put(bytes);
            }
        }
        if let Self::Mmap(_, name)
        | Self::Mmap2(Mmap2 { name, .. })
        | Self::Comm(_, name)
        | Self::Ksymbol(_, name)
        | Self::HeaderBuildId(_, name) = self
        {
            out.put(name);
            out.put(&[0]);
        }
    }
}

impl Content for (&Body<'_>, Option<(&Attr, &SampleId)>) {
    fn write(&self, order: ByteOrder, out: &mut impl Output) {
        let (body, trailer) = *self;
        body.write_fields(order, out);
        // Padding would become part of the zstd stream.
        if !matches!(body, Body::Compressed(_)) {
            let mut length = Length::default();
            body.write_fields(order, &mut length);
            pad(length.0, out);
        }
        if let Some((attr, id)) = trailer {
            id.write(attr, order, out);
        }
    }
}
