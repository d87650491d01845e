//! The lockdep recordings, against the figures of the script that made them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::common::{Ran, shared};
use crate::{fields, lock};

const OURS: &str = "acquired contended wait_total_ns wait_max_ns wait_min_ns hold_total_ns acquired_try acquired_read";
const THEIRS: &str = "acquired contended wait_total wait_max wait_min hold_total try read";

fn on(file: &str, line: &str) -> Option<Ran> {
    let folder = shared("generated/locks")?;
    Some(lock(line, ["-i".into(), folder.join(file), "--kallsyms".into(), folder.join("kallsyms")]))
}

#[test]
fn every_grouping_gives_the_expected_totals() {
    let Some(path) = shared("generated/expected.json") else { return };
    let expected: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let groupings = [
        ("by_lock", "--by=lock", "name address"),
        ("by_name", "-c", "name"),
        ("by_thread", "-t", "name"),
        ("by_site", "-c --by=lock,site", "name ip"),
    ];
    for (grouping, flags, key) in groupings {
        let expected = expected["locks"][grouping].as_object().unwrap().iter();
        let expected: BTreeMap<_, _> =
            expected.map(|(key, row)| (key.clone(), fields(row, THEIRS))).collect();
        for file in ["locks.data", "locks-callchain.data"] {
            let ran = on(file, &format!("report --strict --format json {flags}")).unwrap().exits(0);
            let name = |row: &Value| {
                let parts: Vec<_> =
                    key.split(' ').map(|name| row[name].as_str().unwrap()).collect();
                parts.join(" ").replace("+0x20", "").replace("0x", "")
            };
            let rows = ran.objects("lock");
            let found: BTreeMap<_, _> =
                rows.iter().map(|row| (name(row), fields(row, OURS))).collect();
            assert_eq!(found, expected, "{grouping} of {file}");
            assert!(rows.iter().rev().is_sorted_by_key(|row| row["wait_total_ns"].as_u64()));
        }
    }
}

#[test]
fn holders_answer_for_the_waits() {
    let Some(ran) = on("locks-callchain.data", "report --format json") else { return };
    let first = &ran.objects("lock")[0];
    let share = |list: &str| fields(&first[list][0], "symbol wait_total_ns");
    assert_eq!(share("waiters"), json!(["journal_commit", 422_340]));
    assert_eq!(share("holders"), json!(["journal_try_flush", 422_340]));
}

#[test]
fn text_and_csv_take_perfs_flags() {
    let Some(ran) = on("locks.data", "report -k acquired -F acquired,wait_max -E 2 --details 0")
    else {
        return;
    };
    let expected = [
        "                Name   acquired     max wait ",
        "",
        "       rcu_read_lock         30         0 ns ",
        "         &table->sem         28      6.12 us ",
    ];
    assert_eq!(ran.exits(0).stdout.lines().collect::<Vec<_>>(), expected);
    let csv = on("locks.data", "report --format csv").unwrap().stdout;
    let first: Vec<_> = csv.lines().nth(1).unwrap().split(',').collect();
    assert_eq!(csv.lines().next().unwrap().split(',').count(), first.len());
    assert_eq!((first[0], first[8]), ("journal_mutex", "422340"));
    on("locks.data", "report -k height").unwrap().exits(2);
}

#[test]
fn the_trace_has_every_event_in_order() {
    let Some(ran) = on("locks.data", "trace --format json") else { return };
    let events = ran.exits(0).objects("lock_event");
    assert_eq!(events.len(), 268);
    assert!(events.is_sorted_by_key(|event| event["time"].as_u64()));
    assert_eq!(events.iter().filter_map(|event| event["wait_ns"].as_u64()).sum::<u64>(), 446_210);
    let text = on("locks.data", "script").unwrap().exits(0).stdout;
    assert_eq!(text.lines().count(), 268);
    assert!(
        text.lines().next().unwrap().ends_with("acquire      &queue->lock  in queue_push+0x20")
    );
}
