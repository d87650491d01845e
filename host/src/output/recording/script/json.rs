//! Samples as JSON: an object holds all that its sample does, whatever `-F` says.

use ptdec_core::perf::{Body, Misc, Mmap, SampleFormat};
use serde_json::{Map, Value, json};

use super::start::Moment;
use super::{Fields, Script, branch, extras};
use crate::machine::Location;
use crate::perfdata::read::{Field, Tracepoint};
use crate::sample::{DataSource, Detail, Sample, Sideband, TraceError};

fn hex(value: u64) -> Value {
    format!("{value:#x}").into()
}

fn place(location: &Location<'_>, fields: Fields) -> Value {
    let symbol = location.symbol();
    let mut object = json!({
        "ip": hex(location.address),
        "symbol": symbol.map(|symbol| symbol.name),
        "symbol_offset": symbol.map(|symbol| location.offset.wrapping_sub(symbol.start)),
        "dso": location.dso.map(|dso| &dso.path),
    });
    if fields.contains(Fields::SRCLINE) {
        let line = location.line();
        object["file"] = line.map(|line| line.file).into();
        object["line"] = line.map(|line| line.line).into();
    }
    object
}

fn field_value(format: &Tracepoint, field: &Field, raw: &[u8]) -> Value {
    match field.integer(raw) {
        Some(value) if field.c_type.contains('*') => hex(value),
        Some(value) if field.is_signed => (value as i64).into(),
        Some(value) => value.into(),
        None if field.is_text() => field.text(raw).map(String::from_utf8_lossy).into(),
        None if field.is_array => {
            let size = format.element_size(field);
            (0..).map_while(|index| field.element(raw, index, size)).collect()
        }
        None => field.bytes(raw).into(),
    }
}

impl Script<'_> {
    #[inline(never)]
    pub(super) fn object(&mut self, sample: &Sample<'_>) {
        let (fields, scope) = (self.fields[sample.event.index], &sample.scope);
        let mut object = json!({
            "type": "sample",
            "event": sample.event.name,
            "comm": scope.comm(),
            "pid": scope.thread.pid,
            "tid": scope.thread.tid,
            "cpu": sample.cpu(),
            "time": sample.time(),
            "period": sample.period,
        });
        for (name, value) in place(&sample.location(), fields).as_object().into_iter().flatten() {
            object[name] = value.clone();
        }
        if self.shows_chain(sample.event) {
            sample.call_chain(&mut self.chain);
            let frames = self.chain.iter().take(self.style.max_stack.unwrap_or(usize::MAX));
            object["call_chain"] = frames
                .map(|frame| place(&scope.locate(frame.mode, frame.address), fields))
                .collect();
        }
        if let Some(format) = &sample.event.tracepoint {
            object["trace"] = self.tracepoint(sample).into();
            let own = format.fields.iter().filter(|field| !field.name.starts_with("common_"));
            object["fields"] = own
                .map(|field| (field.name.clone(), field_value(format, field, sample.fields.raw)))
                .collect::<Map<_, _>>()
                .into();
        }
        if fields.intersects(Fields::CODE) {
            object["insn"] = self.disassembly(sample).into();
        }
        add_optional(sample, fields, &mut object);
        self.text.json(&object);
    }
}

fn add_optional(sample: &Sample<'_>, fields: Fields, object: &mut Value) {
    let (stored, architecture) = (sample.fields, sample.scope.machine.architecture());
    let registers = |saved| {
        extras::registers(architecture, saved).map(|(name, value)| (name, hex(value))).collect()
    };
    let branches = || {
        stored.branches.iter().map(|branch| {
        let mispredicted = (branch.predicted() || branch.mispredicted()).then_some(branch.mispredicted());
        json!({"from": hex(branch.from), "to": hex(branch.to), "mispredicted": mispredicted, "cycles": branch.cycles()})
    })
    };
    let optional: [(_, _, &dyn Fn() -> Value); 7] = [
        ("addr", SampleFormat::ADDR, &|| hex(stored.address)),
        ("phys_addr", SampleFormat::PHYS_ADDR, &|| hex(stored.physical_address)),
        ("weight", SampleFormat::WEIGHT | SampleFormat::WEIGHT_STRUCT, &|| {
            extras::weight(sample).into()
        }),
        ("data_src", SampleFormat::DATA_SRC, &|| DataSource(stored.data_source).to_string().into()),
        ("uregs", SampleFormat::REGS_USER, &|| registers(&stored.user_registers)),
        ("iregs", SampleFormat::REGS_INTR, &|| registers(&stored.interrupt_registers)),
        ("brstack", SampleFormat::BRANCH_STACK, &|| branches().collect()),
    ];
    for (name, _, value) in optional.iter().filter(|entry| sample.event.has(entry.1)) {
        object[name] = value();
    }
    if let Some(target) = sample.target().filter(|_| sample.event.is_branch()) {
        object["target"] = place(&target, fields);
    }
    if let Some(traced) = sample.traced {
        let (prefix, name) = branch::flag_words(traced.flags);
        object["flags"] = (!name.is_empty()).then(|| format!("{prefix}{name}")).into();
        if let Some(detail) = traced.detail {
            object["synth"] = detail_object(detail);
            if stored.ip == 0 {
                object["ip"] = Value::Null;
            }
        }
    }
}

fn detail_object(detail: Detail) -> Value {
    match detail {
        Detail::Psb { offset } => json!({"offset": offset}),
        Detail::Cbr { ratio, nominal_ratio } => {
            json!({"ratio": ratio, "nominal_ratio": (nominal_ratio != 0).then_some(nominal_ratio)})
        }
        Detail::Ptwrite { payload, has_ip } => json!({"payload": hex(payload), "has_ip": has_ip}),
        Detail::Mwait { hints, extensions } => json!({"hints": hints, "extensions": extensions}),
        Detail::PowerEntry { is_hardware, state, sub_state } => {
            json!({"hardware": is_hardware, "state": state, "sub_state": sub_state})
        }
        Detail::ExecutionStop { has_ip } => json!({"has_ip": has_ip}),
        Detail::PowerExit { deepest, last, reason } => {
            json!({"deepest": deepest, "last": last, "reason": reason})
        }
    }
}

pub fn record(record: &Sideband<'_>, moment: &Moment<'_>) -> Value {
    let text = String::from_utf8_lossy;
    let map = |map: Mmap, name| json!({"pid": map.task.pid, "tid": map.task.tid, "start": hex(map.start), "length": map.length, "offset": hex(map.file_offset), "path": text(name)});
    let details = match record.body {
        Body::Mmap(range, name) => map(range, name),
        Body::Mmap2(record) => map(record.map, record.name),
        Body::Comm(task, _) => {
            json!({"pid": task.pid, "tid": task.tid, "exec": moment.misc.contains(Misc::COMM_EXEC)})
        }
        Body::Fork(task) | Body::Exit(task) => {
            json!({"pid": task.pid, "tid": task.tid, "ppid": task.parent_pid, "ptid": task.parent_tid})
        }
        Body::Lost(lost) => json!({"count": lost.count}),
        _ => json!({"out": moment.misc.contains(Misc::SWITCH_OUT)}),
    };
    let mut object = json!({
        "type": "record",
        "kind": record.stored.record.kind().name(),
        "time": record.scope.time.filter(|&time| time != 0),
        "comm": moment.comm,
        "pid": moment.thread.pid,
        "tid": moment.thread.tid,
    });
    details
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(name, value)| object[name] = value.clone());
    object
}

pub fn error(error: &TraceError) -> Value {
    let TraceError { code, message, time, cpu, task, ip, .. } = error;
    json!({"type": "error", "code": code, "message": message, "time": time, "cpu": cpu, "pid": task.pid, "tid": task.tid, "ip": hex(*ip)})
}
