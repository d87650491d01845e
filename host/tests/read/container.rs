//! Forms, byte orders and the order of records.

use ptdec_core::perf::{Body, BranchEntry, ByteOrder, Misc, RecordType, Sample, SampleFormat};

use crate::build::{Recording, lines, on_file, process};
use crate::common::{ptdec, run_with_input};

#[test]
fn both_byte_orders_and_both_forms_read_alike() {
    for order in [ByteOrder::Little, ByteOrder::Big] {
        let mut recording = Recording::new(order);
        recording.attr.sample_type |= SampleFormat::CALLCHAIN | SampleFormat::BRANCH_STACK;
        let task = ptdec_core::perf::Task { pid: 7, tid: 8 };
        recording.comm(task, "worker");
        recording.map(task, [0x1000, 0x1000, 0x4000], "/no/such/lib.so");
        let (chain, branches) =
            ([0x1010u64, 0x1020], [BranchEntry { from: 1, to: 2, flags: 5 << 4 | 1 }]);
        let mut sample = Sample::default();
        (sample.call_chain, sample.branches) = (chain[..].into(), branches[..].into());
        recording.sample_with(task, 0x1010, sample);
        for bytes in [recording.file(), recording.pipe()] {
            let ran = on_file(&bytes, "script --ns -F +pid,+brstack -i").exits(0);
            let frame = |offset| format!("{offset} [unknown] (/no/such/lib.so)");
            let start = "worker 7/8 0.000000003: 10 cpu-clock:".to_owned();
            assert_eq!(
                lines(&ran),
                [
                    start,
                    frame(4010),
                    frame(4020),
                    "0x1([unknown])/0x2([unknown])/M/-/-/5/".to_owned()
                ],
                "{order:?}"
            );
        }
    }
}

/// A run of samples for each of two processors. Their addresses are their times.
fn add_runs(recording: &mut Recording, times: std::ops::Range<u64>) {
    for cpu in 0..2 {
        for time in times.clone().skip(cpu).step_by(2) {
            recording.time = time;
            recording.sample(process(1), time);
        }
    }
}

fn assert_in_order(stdout: &str, count: u64) {
    let addresses = stdout.split_whitespace().map(|word| u64::from_str_radix(word, 16).unwrap());
    assert!(addresses.eq(1..=count));
}

#[test]
fn records_come_in_time_order_with_and_without_rounds() {
    for has_rounds in [false, true] {
        let mut recording = Recording::new(ByteOrder::NATIVE);
        // A round may hold records that are older than the last round's.
        for times in [101..201, 1..101, 201..301] {
            add_runs(&mut recording, times);
            if has_rounds {
                recording.add(process(0), Misc::empty(), Body::FinishedRound(&[]));
            }
        }
        assert_in_order(&on_file(&recording.file(), "script -F ip -i").exits(0).stdout, 300);
    }
}

#[test]
fn many_batches_come_in_order_on_any_number_of_threads() {
    const ROUND: u64 = 7000;
    for is_timed in [true, false] {
        let mut recording = Recording::new(ByteOrder::NATIVE);
        recording.attr.sample_type.set(SampleFormat::TIME, is_timed);
        for first in (1..).step_by(ROUND as usize).take(12) {
            if is_timed {
                add_runs(&mut recording, first..first + ROUND);
            } else {
                (first..first + ROUND).for_each(|ip| recording.sample(process(1), ip));
            }
            recording.add(process(0), Misc::empty(), Body::FinishedRound(&[]));
        }
        for jobs in [1, 2] {
            let ran = on_file(&recording.file(), &format!("script -F ip -j {jobs} -i"));
            assert_in_order(&ran.exits(0).stdout, 12 * ROUND);
        }
    }
}

/// `report` lets samples pass each other, unless it is given a time.
#[test]
fn samples_never_pass_a_change_of_name() {
    for renamed_round in [0, 3, 7] {
        let mut recording = Recording::new(ByteOrder::NATIVE);
        recording.comm(process(1), "before");
        let renamed_at = 100 * renamed_round + 60;
        for round in 0..8 {
            add_runs(&mut recording, 100 * round + 10..100 * round + 110);
            if round == renamed_round {
                recording.time = renamed_at;
                recording.comm(process(1), "after");
            }
            recording.add(process(0), Misc::empty(), Body::FinishedRound(&[]));
        }
        for time in ["", "--time 0,9 "] {
            let arguments = format!("report --stdio -n -s comm {time}-i");
            let rows = lines(&on_file(&recording.file(), &arguments).exits(0));
            for row in
                [format!(" {} before", renamed_at - 9), format!(" {} after", 809 - renamed_at)]
            {
                assert!(rows.iter().any(|line| line.ends_with(&row)), "{row}: {rows:?}");
            }
        }
    }
}

#[test]
fn damage_is_reported_at_its_least_offset_in_any_order() {
    let mut recording = Recording::new(ByteOrder::NATIVE);
    for time in [20, 10] {
        recording.time = time;
        recording.sample(process(1), 1);
    }
    recording.attr.sample_type |= SampleFormat::PERIOD;
    for arguments in ["script -i", "report --stdio -i"] {
        let stderr = on_file(&recording.file(), arguments).stderr;
        assert!(stderr.contains("2 records") && stderr.contains("offset 0xf8"), "{stderr}");
    }
}

#[test]
fn a_stream_without_rounds_is_ordered_beyond_what_the_heap_holds() {
    let mut recording = Recording::new(ByteOrder::NATIVE);
    recording.attr.sample_type |= SampleFormat::RAW;
    let mut sample = Sample::default();
    sample.raw = &[0; 4004];
    for time in (1..=6000).rev() {
        recording.time = time;
        recording.sample_with(process(1), time, sample);
    }
    let ran = run_with_input(ptdec().args(["script", "-F", "ip"]), &recording.pipe());
    assert_in_order(&ran.exits(0).stdout, 6000);
}

#[test]
fn unknown_records_are_counted_and_skipped() {
    let mut recording = Recording::new(ByteOrder::NATIVE);
    for kind in [40, 200, 200, 70_000] {
        recording.sample(process(1), 1);
        recording.add(process(1), Misc::empty(), Body::Other(RecordType(kind), b"whatever"));
    }
    let ran = on_file(&recording.file(), "report --stats --format json -i").exits(0);
    let expected =
        serde_json::json!({"SAMPLE": 4, "UNKNOWN_40": 1, "UNKNOWN_200": 2, "UNKNOWN_70000": 1});
    assert_eq!(ran.objects("stats")[0]["records"], expected);
    assert!(ran.stderr.contains("2 records of unknown type 200"), "{}", ran.stderr);
}

#[test]
fn what_is_no_recording_is_named_as_such() {
    for (bytes, words) in [
        (&b""[..], "is empty"),
        (b"just some text", "not a perf.data file"),
        (b"PERFILE2h\0", "ends inside its header"),
    ] {
        assert!(on_file(bytes, "report -i").exits(1).stderr.contains(words));
    }
}
