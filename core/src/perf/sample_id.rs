//! The trailer that tells when and where a record other than a sample was written.

use super::{Attr, AttrFlags, ByteOrder, Fields, Output, Record, RecordType};
use super::{SampleFormat as Format, Task};

/// Who, when and where. A field that the event does not select is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SampleId {
    /// The thread that was running.
    pub task: Task,
    /// Nanoseconds on the event's clock.
    pub time: u64,
    /// The event's id, from `ID` or `IDENTIFIER`.
    pub id: u64,
    /// The inherited event's id.
    pub stream_id: u64,
    /// The processor.
    pub cpu: u32,
}

/// The trailer's fields. `IDENTIFIER` comes last; the others are in the order of this list.
const TRAILER: Format = Format::TID
    .union(Format::TIME)
    .union(Format::ID)
    .union(Format::STREAM_ID)
    .union(Format::CPU)
    .union(Format::IDENTIFIER);

impl Attr {
    /// The fields that end this event's records, samples aside.
    #[inline]
    pub fn trailer_format(&self) -> Format {
        let is_on = self.flags.contains(AttrFlags::SAMPLE_ID_ALL);
        if is_on { self.sample_type & TRAILER } else { Format::empty() }
    }

    /// How many words come before the id in a sample.
    #[inline]
    fn sample_id_position(&self) -> Option<u32> {
        let before = Format::IP | Format::TID | Format::TIME | Format::ADDR;
        id_position(self.sample_type, before)
    }

    /// How many words come after the id in a trailer.
    fn trailer_id_position(&self) -> Option<u32> {
        id_position(self.trailer_format(), Format::STREAM_ID | Format::CPU)
    }
}

#[inline]
fn id_position(format: Format, nearer: Format) -> Option<u32> {
    if format.contains(Format::IDENTIFIER) {
        return Some(0);
    }
    format.contains(Format::ID).then(|| (format & nearer).bits().count_ones())
}

impl Record<'_> {
    /// The id of the event that wrote it. All events of one ring or file keep the id in the same
    /// place, so `attr` may be that of any of them.
    #[inline]
    pub fn event_id(&self, attr: &Attr) -> Option<u64> {
        if self.kind() == RecordType::SAMPLE {
            self.word(attr.sample_id_position()?)
        } else {
            self.last_words(attr.trailer_id_position()?.saturating_add(1))?.read()
        }
    }

    /// Its time, if its event `attr` records that. Quicker than reading all of a sample.
    #[inline(always)]
    pub fn time(&self, attr: &Attr) -> Option<u64> {
        if self.kind() != RecordType::SAMPLE {
            return attr
                .trailer_format()
                .contains(Format::TIME)
                .then(|| self.sample_id(attr))?
                .map(|id| id.time);
        }
        let has = |field| u32::from(attr.sample_type.contains(field));
        let position = has(Format::IDENTIFIER) + has(Format::IP) + has(Format::TID);
        self.word(position).filter(|_| attr.sample_type.contains(Format::TIME))
    }

    /// The trailer of a kernel record that is not a sample, laid out by its event `attr`.
    pub fn sample_id(&self, attr: &Attr) -> Option<SampleId> {
        let format = attr.trailer_format();
        let mut fields = self.last_words(format.bits().count_ones())?;
        let task = fields.read_if(format.contains(Format::TID))?;
        let time = fields.read_if(format.contains(Format::TIME))?;
        let id = fields.read_if(format.contains(Format::ID))?;
        let stream_id = fields.read_if(format.contains(Format::STREAM_ID))?;
        let [cpu, _] = fields.read_if::<[u32; 2]>(format.contains(Format::CPU))?;
        Some(SampleId { task, time, id: fields.read().unwrap_or(id), stream_id, cpu })
    }

    #[inline(always)]
    fn word(&self, position: u32) -> Option<u64> {
        let mut fields = self.fields();
        fields.words(position.into())?;
        fields.read()
    }

    #[inline]
    fn last_words(&self, count: u32) -> Option<Fields<'_>> {
        let mut fields = self.fields();
        let before = (fields.rest().len() as u64).checked_sub(u64::from(count) << 3)?;
        fields.bytes(before)?;
        self.kind().is_from_kernel().then_some(fields)
    }
}

impl SampleId {
    pub(super) fn write(&self, attr: &Attr, order: ByteOrder, out: &mut impl Output) {
        let has = |field| attr.trailer_format().contains(field);
        order.write_if(has(Format::TID), self.task, out);
        order.write_if(has(Format::TIME), self.time, out);
        order.write_if(has(Format::ID), self.id, out);
        order.write_if(has(Format::STREAM_ID), self.stream_id, out);
        order.write_if(has(Format::CPU), [self.cpu, 0], out);
        order.write_if(has(Format::IDENTIFIER), self.id, out);
    }
}
