//! The table for programs: JSON and CSV.

use serde_json::{Value, json};

use super::Report;
use crate::analysis::locks::{Blocked, Figure, Kind, Lock, Locks, Row, Share, Site, Source};
use crate::output::escape;
use crate::output::recording::Text;

const FIGURES: [(&str, Figure); 9] = [
    ("acquired", Figure::Acquired),
    ("contended", Figure::Contended),
    ("wait_total_ns", Figure::WaitTotal),
    ("wait_mean_ns", Figure::AvgWait),
    ("wait_min_ns", Figure::WaitMin),
    ("wait_max_ns", Figure::WaitMax),
    ("wait_p99_ns", Figure::WaitP99),
    ("hold_total_ns", Figure::HoldTotal),
    ("hold_max_ns", Figure::HoldMax),
];

pub fn hex(address: Option<u64>) -> Option<String> {
    address.map(|address| format!("{address:#x}"))
}

/// The fields of `first`, then those of `second`.
pub fn joined(mut first: Value, second: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut first, second) {
        fields.extend(more);
    }
    first
}

pub fn site(site: &Site) -> Value {
    let (file, line) = site.line.clone().unzip();
    json!({"symbol": site.symbol, "ip": hex(site.ip), "dso": site.dso, "file": file, "line": line})
}

fn source(lock: &Lock) -> &'static str {
    match lock.source {
        Source::Contention => "contention",
        Source::Lockdep => "lockdep",
        Source::Futex => "futex",
    }
}

/// The fields of a row that hold one value each.
fn plain_fields(report: &Report<'_>, row: &Row) -> Value {
    let lock = row.lock.map(|lock| &report.locks.locks[lock as usize]);
    let thread = row.thread.map(|thread| &report.locks.threads[thread as usize]);
    let mut fields = json!({
        "name": row.name,
        "kind": row.kind.map(Kind::name),
        "source": lock.map(source),
        "address": hex(lock.and_then(|lock| lock.address)),
        "pid": thread.map(|thread| thread.pid).or(lock.and_then(|lock| lock.pid)),
        "tid": thread.map(|thread| thread.tid),
    });
    FIGURES.iter().for_each(|&(name, figure)| fields[name] = row.figure(figure).into());
    fields["acquired_try"] = row.counts.map(|counts| counts.tries).into();
    fields["acquired_read"] = row.counts.map(|counts| counts.reads).into();
    match row.site {
        Some(number) => joined(fields, site(&report.locks.sites[number as usize])),
        None => fields,
    }
}

fn blocked(locks: &Locks, blocked: &Blocked) -> Value {
    let thread = &locks.threads[blocked.party.thread as usize];
    let lock = &locks.locks[blocked.party.lock as usize];
    let fields = json!({
        "type": "blocked", "comm": thread.comm, "pid": thread.pid, "tid": thread.tid,
        "name": lock.name, "kind": lock.kind.name(), "address": hex(lock.address),
        "since_ns": blocked.start, "wait_ns": blocked.duration, "certain": blocked.is_certain,
    });
    let stack: Vec<_> = blocked.stack.iter().map(site).collect();
    joined(joined(fields, site(&locks.sites[blocked.party.site as usize])), json!({"stack": stack}))
}

pub fn json(text: &mut Text, report: &Report<'_>) {
    let locks = report.locks;
    let share = |share: &Share| {
        joined(site(&locks.sites[share.site as usize]), json!({"wait_total_ns": share.wait_total}))
    };
    for row in report.rows {
        let mut object = joined(json!({"type": "lock"}), plain_fields(report, row));
        object["waiters"] = row.waiters.iter().map(share).collect();
        object["holders"] = row.holders.iter().map(share).collect();
        text.json(&object);
    }
    report.blocked().for_each(|one| text.json(&blocked(locks, one)));
    let losses = &locks.losses;
    text.json(&json!({
        "type": "losses",
        "lost_records": losses.lost_records,
        "across_losses": losses.across_losses,
        "begun_before": losses.begun_before,
        "unmatched_begins": losses.unmatched_begins,
        "unmatched_ends": losses.unmatched_ends,
        "unmatched_releases": losses.unmatched_releases,
        "unreadable": losses.unreadable,
        "without_caller": losses.without_caller,
    }));
}

/// One line with the names of an object's fields.
pub fn csv_heading(text: &mut Text, object: &Value) {
    let names = object.as_object().into_iter().flatten().map(|(name, _)| name.as_str());
    writeln!(text, "{}", names.collect::<Vec<_>>().join(","));
}

/// One line with their values.
pub fn csv_line(text: &mut Text, object: &Value) {
    let field = |(_, value): (_, &Value)| match value {
        Value::Null => String::new(),
        Value::String(name) => escape::csv(name),
        other => other.to_string(),
    };
    let fields: Vec<_> = object.as_object().into_iter().flatten().map(field).collect();
    writeln!(text, "{}", fields.join(","));
}

pub fn csv(text: &mut Text, report: &Report<'_>) {
    let first = |shares: &[Share]| {
        shares.first().map(|share| report.locks.sites[share.site as usize].to_string())
    };
    let fields = |row: &Row| {
        let sites = json!({"waiter": first(&row.waiters), "holder": first(&row.holders)});
        joined(plain_fields(report, row), sites)
    };
    csv_heading(text, &fields(report.rows.first().unwrap_or(&Row::default())));
    report.rows.iter().for_each(|row| csv_line(text, &fields(row)));
}
