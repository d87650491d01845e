//! The start of a line: who, where, when and which event.

use ptdec_core::perf::{CpuMode, Misc, SampleFormat};

use super::{Fields, ScriptStyle, Text};
use crate::machine::Thread;
use crate::output::escape;
use crate::sample::{Event, Sample};

/// Threads whose text is kept, by the low bits of their number.
const SLOTS: usize = 64;

pub struct Moment<'a> {
    pub comm: &'a str,
    pub thread: Thread,
    pub cpu: u32,
    pub misc: Misc,
    pub time: u64,
}

/// All that the text depends on, time aside.
#[derive(Clone, Copy, PartialEq)]
struct Key {
    thread: Thread,
    cpu: u32,
    misc: Misc,
    event: usize,
}

/// A line's start, with the places at which its time and its period begin.
#[derive(Default)]
struct Slot {
    key: Option<Key>,
    time: u64,
    period: u64,
    text: Text,
    time_at: usize,
    /// What follows the time.
    tail: Text,
}

pub struct Starts {
    slots: Vec<Slot>,
    /// By event: its name, right-aligned.
    names: Vec<String>,
    /// Tools that fold stacks need the name in the first column.
    pads_comm: bool,
    is_exact: bool,
    is_relative: bool,
    is_delta: bool,
    origin: Option<u64>,
}

impl Starts {
    pub fn new(events: &[Event], style: &ScriptStyle) -> Self {
        let names: Vec<_> = events.iter().map(|event| escape::terminal(&event.name)).collect();
        let width = names.iter().map(|name| name.len()).max().unwrap_or(0).min(1024);
        let has_chains = events
            .iter()
            .any(|event| event.has(SampleFormat::CALLCHAIN | SampleFormat::STACK_USER));
        Self {
            slots: (0..SLOTS).map(|_| Slot::default()).collect(),
            names: names.iter().map(|name| format!("{name:>width$}: ")).collect(),
            pads_comm: style.hide_call_graph || !has_chains,
            is_exact: style.ns,
            is_relative: style.reltime || style.deltatime,
            is_delta: style.deltatime,
            origin: None,
        }
    }

    #[inline]
    fn shown_time(&mut self, time: u64) -> u64 {
        if !self.is_relative || time == 0 {
            return time;
        }
        let shown = time.saturating_sub(*self.origin.get_or_insert(time));
        self.origin = if self.is_delta { Some(time) } else { self.origin };
        shown
    }

    #[inline]
    pub fn write_sample(&mut self, sample: &Sample<'_>, fields: Fields, out: &mut Text) {
        let time = self.shown_time(sample.time().unwrap_or(0));
        let misc = if fields.contains(Fields::MISC) { sample.fields.misc } else { Misc::empty() };
        let key = Key {
            thread: sample.scope.thread,
            cpu: sample.cpu().unwrap_or(u32::MAX),
            misc,
            event: sample.event.index,
        };
        let place = (key.thread.tid as usize).wrapping_add(key.event * 7) % SLOTS;
        let slot = &self.slots[place];
        if slot.key != Some(key) || slot.time != time || slot.period != sample.period {
            self.renew(place, key, time, sample, fields);
        }
        out.0.extend_from_slice(&self.slots[place].text.0);
    }

    #[inline(never)]
    fn renew(&mut self, place: usize, key: Key, time: u64, sample: &Sample<'_>, fields: Fields) {
        let slot = &mut self.slots[place];
        let is_new = slot.key.replace(key) != Some(key);
        if is_new {
            let moment = Moment {
                comm: sample.scope.comm(),
                thread: key.thread,
                cpu: key.cpu,
                misc: key.misc,
                time,
            };
            slot.text.0.clear();
            write_who(
                &moment,
                fields,
                self.pads_comm || !fields.contains(Fields::IP),
                &mut slot.text,
            );
            slot.time_at = slot.text.0.len();
        }
        if is_new || slot.period != sample.period {
            slot.tail.0.clear();
            slot.tail.put(if fields.contains(Fields::TIME) { ": " } else { "" });
            if fields.contains(Fields::PERIOD) {
                slot.tail.decimal(sample.period, 10);
                slot.tail.put(" ");
            }
            slot.tail.put(if fields.contains(Fields::EVENT) { &self.names[key.event] } else { "" });
        }
        (slot.time, slot.period) = (time, sample.period);
        slot.text.0.truncate(slot.time_at);
        if fields.contains(Fields::TIME) {
            slot.text.seconds(time, self.is_exact);
        }
        slot.text.0.extend_from_slice(&slot.tail.0);
    }

    pub fn write_record(&mut self, moment: &Moment<'_>, fields: Fields, out: &mut Text) {
        write_who(moment, fields, self.pads_comm || !fields.contains(Fields::IP), out);
        if fields.contains(Fields::TIME) {
            out.seconds(self.shown_time(moment.time), self.is_exact);
            out.put(": ");
        }
    }
}

fn write_who(moment: &Moment<'_>, fields: Fields, pads_comm: bool, out: &mut Text) {
    if fields.contains(Fields::COMM) {
        let name = escape::terminal(moment.comm);
        out.spaces(if pads_comm { 16usize.saturating_sub(name.len()) } else { 0 });
        out.put(&name);
        out.put(" ");
    }
    let Thread { pid, tid, .. } = moment.thread;
    if fields.contains(Fields::PID | Fields::TID) {
        write!(out, "{pid:5}/{tid:<5} ");
    } else if fields.intersects(Fields::PID | Fields::TID) {
        out.decimal(if fields.contains(Fields::PID) { pid } else { tid }, 5);
        out.put(" ");
    }
    if fields.contains(Fields::CPU) {
        write!(out, "[{:03}] ", moment.cpu as i32);
    }
    if fields.contains(Fields::MISC) {
        let mode = match moment.misc.cpu_mode() {
            CpuMode::Kernel => "K",
            CpuMode::User => "U",
            CpuMode::Hypervisor => "H",
            CpuMode::GuestKernel => "G",
            CpuMode::GuestUser => "g",
            _ => "",
        };
        write!(out, "{mode:6}");
    }
}
