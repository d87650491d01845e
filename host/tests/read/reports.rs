//! What `report` counts, and how `report` and `script` filter.

use ptdec_core::perf::{ByteOrder, Sample, SampleFormat};

use crate::build::{Recording, lines, on_file, process, walk};
use crate::common::{Ran, ptdec, run, shared};

const FIB: u64 = 0x40100f;
const MIX: u64 = 0x401155;
const START: u64 = 0x4011da;

/// Four samples of `walk`, a second apart: three in `fib` and one in `mix`.
fn with_chains(arguments: &str) -> Option<Ran> {
    let mut recording = Recording::new(ByteOrder::NATIVE);
    recording.attr.sample_type |= SampleFormat::CALLCHAIN | SampleFormat::CPU;
    recording.comm(process(1), "walk");
    recording.map(process(1), [0x401000, 0x1000, 0x1000], "/opt/sample/walk");
    for (cpu, chain) in
        [&[FIB, FIB, START][..], &[FIB, FIB, START], &[FIB, MIX, START], &[MIX, START]]
            .into_iter()
            .enumerate()
    {
        let mut sample = Sample::default();
        (sample.call_chain, sample.cpu, recording.time) =
            (chain.into(), cpu as u32, (cpu as u64 + 1) * 1_000_000_000);
        recording.sample_with(process(1), chain[0], sample);
    }
    Some(
        on_file(
            &recording.file(),
            &format!("{arguments} --symfs {} -i", walk()?.join("symfs").display()),
        )
        .exits(0),
    )
}

#[test]
fn a_caller_counts_once_for_each_sample_below_it() {
    let Some(ran) = with_chains("report --sort symbol --format csv") else { return };
    let expected = [
        "event,symbol,samples,period,children_samples,children_period",
        "cpu-clock,_start,0,0,4,40",
        "cpu-clock,fib,3,30,3,30",
        "cpu-clock,mix,1,10,2,20",
    ];
    assert_eq!(lines(&ran), expected);
}

#[test]
fn graphs_branch_where_chains_do() {
    let Some(ran) = with_chains("report -q --no-children --sort dso") else { return };
    let expected = [
        "100.00% walk",
        "|",
        "|--75.00%--fib",
        "| |",
        "| |--50.00%--fib",
        "| | _start",
        "| |",
        "| --25.00%--mix",
        "| _start",
        "|",
        "--25.00%--mix",
        "_start",
    ];
    assert_eq!(lines(&ran)[..12], expected);
    let folded = with_chains("report -q --no-children --sort dso -g folded,30,caller").unwrap();
    assert_eq!(lines(&folded)[1..3], ["50.00% _start;fib;fib", ""]);
}

#[test]
fn filters_choose_samples() {
    for (filter, cpus) in [
        ("--time 2,3.5", "12"),
        ("--cpu 0,2-3", "023"),
        ("--symbols mix", "3"),
        ("--dsos walk --pid 1", "0123"),
        ("--comms other", ""),
    ] {
        let Some(ran) = with_chains(&format!("script -F cpu {filter}")) else { return };
        assert_eq!(
            lines(&ran),
            cpus.chars().map(|cpu| format!("[00{cpu}]")).collect::<Vec<_>>(),
            "{filter}"
        );
        let report =
            with_chains(&format!("report --no-children --sort cpu --format json {filter}"))
                .unwrap();
        assert_eq!(
            report.objects("row").iter().map(|row| row["cpu"].to_string()).collect::<String>(),
            cpus,
            "{filter}"
        );
        assert_eq!(report.stderr.contains("no sample passes the filters"), cpus.is_empty());
    }
}

#[test]
fn an_empty_report_says_why() {
    let Some(folder) = shared("perf-data") else { return };
    for (name, why) in [
        ("v1-magic.data", "holds no samples"),
        ("etm.data", "was not decoded"),
        ("self-stat.data", "perf stat record"),
    ] {
        assert!(
            run(ptdec().args(["report", "-i"]).arg(folder.join(name)))
                .exits(0)
                .stderr
                .contains(why),
            "{name}"
        );
    }
}

#[test]
fn bad_requests_are_refused_by_name() {
    let bytes = Recording::new(ByteOrder::NATIVE).pipe();
    for (arguments, code, words) in [
        ("script -F tod", 2, "-F tod is not supported"),
        ("script -F ip,+sym", 2, "mixes"),
        ("script --itrace=M", 2, "`M` is not supported"),
        ("report --time 5,4", 2, "not a range"),
        ("report --header-only --format csv", 2, "no table"),
        ("report --sort sym_to", 1, "has no branches"),
        (
            "script -F addr",
            1,
            "Samples for 'cpu-clock' event do not have ADDR attribute set. Cannot print 'addr' field.",
        ),
    ] {
        assert!(
            on_file(&bytes, &format!("{arguments} -i")).exits(code).stderr.contains(words),
            "{arguments}"
        );
    }
}

#[test]
fn hostile_names_stay_text() {
    let mut recording = Recording::new(ByteOrder::NATIVE);
    recording.comm(process(1), "=a\x1b[2J\n\"");
    recording.map(process(1), [0, 0x1000, 0], "/x/\x1b[2J");
    recording.sample(process(1), 1);
    for command in [
        "report",
        "report --format csv",
        "script --show-mmap-events --show-task-events",
        "report -D",
    ] {
        let ran = on_file(&recording.file(), &format!("{command} -i")).exits(0);
        assert!(ran.stdout.contains("a\\x1b[2J\\x0a") && !ran.stdout.contains('\x1b'), "{command}");
    }
    assert_eq!(
        on_file(&recording.file(), "script --format json -i").objects("sample")[0]["comm"],
        "=a\x1b[2J\n\""
    );
}

#[test]
fn a_renamed_process_has_one_row_under_its_last_name() {
    let mut recording = Recording::new(ByteOrder::NATIVE);
    for (name, ips) in [("before", [FIB, MIX]), ("after", [FIB, START])] {
        recording.comm(process(1), name);
        ips.into_iter().for_each(|ip| recording.sample(process(1), ip));
    }
    let ran = on_file(&recording.file(), "report -q --sort tgid -i").exits(0);
    assert_eq!(lines(&ran)[0], "100.00% 1:after");
}
