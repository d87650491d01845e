//! Builds recordings byte by byte, and runs ptdec on them.

use std::path::PathBuf;

use ptdec_core::perf::{Attr, AttrFlags, Body, ByteOrder, CpuMode, Misc, Mmap};
use ptdec_core::perf::{Sample, SampleFormat, SampleId, Task};

use crate::common::{Ran, ptdec, run, shared};

/// A recording of one event, in the making.
pub struct Recording {
    pub attr: Attr,
    pub order: ByteOrder,
    pub records: Vec<u8>,
    /// Of the next record.
    pub time: u64,
}

pub fn process(pid: i32) -> Task {
    Task { pid, tid: pid }
}

impl Recording {
    pub fn new(order: ByteOrder) -> Self {
        let mut attr = Attr::new(Attr::SOFTWARE, 0);
        attr.sample_type = SampleFormat::IP | SampleFormat::TID | SampleFormat::TIME;
        (attr.sample_period, attr.flags) =
            (10, AttrFlags::SAMPLE_ID_ALL | AttrFlags::EXCLUDE_GUEST);
        Self { attr, order, records: Vec::new(), time: 1 }
    }

    pub fn add(&mut self, task: Task, misc: Misc, body: Body<'_>) {
        let id = SampleId { task, time: self.time, ..SampleId::default() };
        let trailer = body.kind().is_from_kernel().then_some((&self.attr, &id));
        body.encode(misc, trailer, self.order, &mut self.records).unwrap();
        self.time += 1;
    }

    pub fn comm(&mut self, task: Task, name: &str) {
        self.add(task, Misc::empty(), Body::Comm(task, name.as_bytes()));
    }

    pub fn map(&mut self, task: Task, [start, length, file_offset]: [u64; 3], path: &str) {
        let mode = if task.pid == -1 { CpuMode::Kernel } else { CpuMode::User };
        self.add(
            task,
            mode.into(),
            Body::Mmap(Mmap { task, start, length, file_offset }, path.as_bytes()),
        );
    }

    pub fn sample(&mut self, task: Task, ip: u64) {
        self.sample_with(task, ip, Sample::default());
    }

    pub fn sample_with(&mut self, task: Task, ip: u64, mut sample: Sample<'_>) {
        let mode = if ip >> 63 == 0 { CpuMode::User } else { CpuMode::Kernel };
        (sample.misc, sample.task, sample.ip, sample.time) = (mode.into(), task, ip, self.time);
        sample.encode(&self.attr, self.order, &mut self.records).unwrap();
        self.time += 1;
    }

    /// The file form, with no features.
    pub fn file(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let layout = [104, 144, 104, 144, 248, self.records.len() as u64, 0, 0, 0, 0, 0, 0];
        self.order.write(u64::from_le_bytes(*b"PERFILE2"), &mut bytes);
        self.order.write(layout, &mut bytes);
        self.attr.encode(self.order, &mut bytes);
        [&bytes[..], &[0; 16], &self.records].concat()
    }

    pub fn pipe(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.order.write([u64::from_le_bytes(*b"PERFILE2"), 16], &mut bytes);
        let attr = Body::HeaderAttr(self.attr, Default::default());
        attr.encode(Misc::empty(), None, self.order, &mut bytes).unwrap();
        [&bytes[..], &self.records].concat()
    }
}

/// Runs `ptdec ARGUMENTS FILE` on a file that holds `bytes`.
pub fn on_file(bytes: &[u8], arguments: &str) -> Ran {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    run(ptdec().args(arguments.split(' ')).arg(file.path()))
}

/// The lines of standard output, each with single spaces.
pub fn lines(ran: &Ran) -> Vec<String> {
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    ran.stdout.lines().map(words).collect()
}

/// The traced program `walk`, its recordings and its true flow.
pub fn walk() -> Option<PathBuf> {
    shared("generated/walk")
}
