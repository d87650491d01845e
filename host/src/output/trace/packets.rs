//! PT packets and BTS records, one a line.

use std::io::Write;

use anyhow::Result;
use ptdec_core::{Branch, Error};
use ptdec_pt::{Clock, Config, Packet, PacketKind};

use super::fields;
use super::line::{Value, hex_or_null, push_error, push_padded_hex, push_record};
use crate::output::Format;
use crate::trace::raw::PacketView;

const FLUSH_AT: usize = 256 << 10;

/// Prints packets as text or JSON.
pub struct PacketPrinter<W> {
    out: W,
    format: Format,
    buffer: Vec<u8>,
    letters: String,
    clock: Clock,
    /// Count time from 0 until a TSC comes.
    pub is_time_relative: bool,
    pub hides_pad: bool,
    pub hides_timing: bool,
}

impl<W: Write> PacketPrinter<W> {
    pub fn new(out: W, format: Format, config: &Config) -> Self {
        let (buffer, letters, clock) = (Vec::new(), String::new(), Clock::new(config));
        Self {
            out,
            format,
            buffer,
            letters,
            clock,
            is_time_relative: false,
            hides_pad: false,
            hides_timing: false,
        }
    }
}

impl<W: Write> PacketView for PacketPrinter<W> {
    const PRINTS: bool = true;

    fn packet(&mut self, offset: u64, size: u8, packet: Packet) {
        use PacketKind::{Cbr, Cyc, Mtc, Pad, Tma, Tsc};
        self.clock.update(&packet);
        let kind = packet.kind();
        let is_timing = matches!(kind, Tsc | Tma | Mtc | Cyc | Cbr);
        if (self.hides_pad && kind == Pad) || (self.hides_timing && is_timing) {
            return;
        }
        let mut fields = fields::of_packet(packet, &mut self.letters);
        if is_timing && kind != Cbr {
            let time = self.clock.tsc().or(self.is_time_relative.then(|| self.clock.ticks()));
            fields.push(("time", hex_or_null(time)));
        }
        if let (Mtc | Cbr, Some(length)) = (kind, self.clock.cycle_length()) {
            fields.push(("ticks_per_cycle", Value::Ratio(length as f64 / 256.0)));
        }
        let name = kind.name();
        if self.format == Format::Json {
            let place = [("offset", Value::Number(offset)), ("size", Value::Number(size.into()))];
            let all = place.into_iter().chain([("kind", Value::Text(name))]).chain(fields);
            return push_record(&mut self.buffer, self.format, "packet", all);
        }
        push_padded_hex(&mut self.buffer, offset, 16, b'0');
        self.buffer.extend(b"  ".iter().chain(name.as_bytes()));
        let padding = if fields.is_empty() { 0 } else { 10_usize.saturating_sub(name.len()) };
        self.buffer.extend(std::iter::repeat_n(b' ', padding));
        push_record(&mut self.buffer, self.format, "", fields);
    }

    fn error(&mut self, error: &Error) {
        push_error(&mut self.buffer, self.format, error);
    }

    fn flush(&mut self) -> Result<()> {
        self.out.write_all(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }
}

/// Prints BTS records as text or JSON.
pub struct RecordPrinter<W> {
    out: W,
    format: Format,
    buffer: Vec<u8>,
}

impl<W: Write> RecordPrinter<W> {
    pub fn new(out: W, format: Format) -> Self {
        Self { out, format, buffer: Vec::new() }
    }

    /// Prints a record of `size` bytes, or an error.
    pub fn print(&mut self, record: Result<(u64, Branch), Error>, size: usize) -> Result<()> {
        match record {
            Ok((offset, branch)) => self.push(offset, size, &branch),
            Err(error) => push_error(&mut self.buffer, self.format, &error),
        }
        if self.buffer.len() >= FLUSH_AT { self.flush() } else { Ok(()) }
    }

    fn push(&mut self, offset: u64, size: usize, branch: &Branch) {
        let fields = [
            ("offset", Value::Number(offset)),
            ("size", Value::Number(size as u64)),
            ("kind", Value::Text("bts")),
            ("from", Value::Hex(branch.from)),
            ("to", Value::Hex(branch.to)),
            ("predicted", branch.predicted.map_or(Value::Null, Value::Flag)),
        ];
        if self.format == Format::Text {
            push_padded_hex(&mut self.buffer, offset, 16, b'0');
            self.buffer.extend(b"  bts");
        }
        let skipped = if self.format == Format::Text { 3 } else { 0 };
        push_record(&mut self.buffer, self.format, "packet", fields.into_iter().skip(skipped));
    }

    pub fn flush(&mut self) -> Result<()> {
        self.out.write_all(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }
}
