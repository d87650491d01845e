//! The perf record ABI.

use ptdec_core::perf::{Attr, ByteOrder, Fields, Record, RecordType, Sample};

/// The input holds a byte order, an attr and records. Whatever can be read can be written, and
/// then reads and writes the same again.
pub fn check(input: &[u8]) {
    let Some((order, rest)) = input.split_first() else { return };
    let order = if order % 2 == 0 { ByteOrder::Little } else { ByteOrder::Big };
    let mut fields = Fields::new(rest, order);
    let Some(attr) = Attr::read(&mut fields) else { return };
    let mut stored = Vec::new();
    attr.encode(order, &mut stored);
    assert_eq!(Attr::read(&mut Fields::new(&stored, order)), Some(attr));

    let mut rest = fields.rest();
    while let Ok(record) = Record::parse(rest, order) {
        rest = &rest[record.as_bytes().len()..];
        std::hint::black_box((record.event_id(&attr), record.time(&attr), record.sample_id(&attr)));
        if let Some(written) = rewrite(&record, &attr, order) {
            let again = rewrite(&Record::parse(&written, order).unwrap(), &attr, order);
            assert_eq!(again, Some(written));
        }
    }
}

fn rewrite(record: &Record<'_>, attr: &Attr, order: ByteOrder) -> Option<Vec<u8>> {
    let mut written = Vec::new();
    if record.kind() == RecordType::SAMPLE {
        let sample = Sample::parse(record, attr).ok()?;
        assert_eq!(sample.branches.iter().count(), sample.branches.len());
        std::hint::black_box((sample.counters.iter().count(), sample.user_registers.get(63)));
        sample.encode(attr, order, &mut written).ok()?;
    } else {
        record.body().ok()?.encode(record.header().misc, None, order, &mut written).ok()?;
    }
    Some(written)
}
