//! A program whose true flow is known.

use std::collections::BTreeMap;
use std::path::Path;

use crate::common::{Ran, ptdec, run, run_with_input, shared};
use crate::{decode, read_json};

fn show(walk: &Path, trace: &str, flags: &str) -> Ran {
    let program = walk.join("symfs/opt/sample/walk");
    run(decode(walk.join(trace), flags).arg("--elf").arg(program)).exits(0)
}

fn truth(walk: &Path, name: &str) -> String {
    std::fs::read_to_string(walk.join(name)).unwrap()
}

fn branch_list(ran: &Ran) -> String {
    let bare = |branch: &serde_json::Value, end| branch[end].as_str().unwrap()[2..].to_owned();
    ran.objects("branch")
        .iter()
        .map(|one| format!("{} {}\n", bare(one, "from"), bare(one, "to")))
        .collect()
}

#[test]
fn each_encoding_gives_the_true_flow() {
    let Some(walk) = shared("generated/walk") else { return };
    for trace in [
        "pt.raw",
        "variants/seed0.raw",
        "variants/seed1.raw",
        "variants/seed2.raw",
        "variants/seed9.raw",
    ] {
        let ips = show(&walk, trace, "--show ips");
        assert!(
            ips.stdout == truth(&walk, "ips.txt") && ips.stderr.is_empty(),
            "{trace}: {}",
            ips.stderr
        );
        assert!(
            branch_list(&show(&walk, trace, "--show branches --format json"))
                == truth(&walk, "branches.txt")
        );
    }
    let mut from_pipe = decode("-", "--show ips --raw");
    from_pipe.arg(format!("{}:0x401000", walk.join("image/401000.bin").display()));
    let ran = run_with_input(&mut from_pipe, &std::fs::read(walk.join("pt.raw")).unwrap());
    assert!(ran.exits(0).stdout == truth(&walk, "ips.txt"));
}

#[test]
fn functions_calls_and_blocks_add_up() {
    let Some(walk) = shared("generated/walk") else { return };
    let want = &read_json(walk.join("../expected.json"))["walk"];
    let summary = &show(&walk, "pt.raw", "--format json").objects("summary")[0];
    let calls = show(&walk, "pt.raw", "--show calls --format json").objects("call");
    for (name, figures) in want["functions"].as_object().unwrap() {
        let mut functions = summary["functions"].as_array().unwrap().iter();
        assert_eq!(
            functions.find(|one| one["symbol"] == **name).unwrap()["instructions"],
            figures["instructions"]
        );
        assert_eq!(
            calls.iter().filter(|call| call["symbol"] == **name).count(),
            figures["calls"],
            "{name}"
        );
    }
    let (ips, blocks) = (truth(&walk, "ips.txt"), show(&walk, "pt.raw", "--show blocks").stdout);
    let mut ips = ips.lines();
    for line in blocks.lines() {
        let words: Vec<_> = line.split(' ').collect();
        let inside: Vec<_> = ips.by_ref().take(words[2].parse().unwrap()).collect();
        assert_eq!([inside[0], inside[inside.len() - 1]], words[..2]);
    }
    assert_eq!(ips.next(), None);
    assert!(show(&walk, "pt.raw", "--show calls").stdout.starts_with("_start\n  fib\n    fib\n"));
}

#[test]
fn bts_gives_the_true_branches_in_both_layouts() {
    let Some(walk) = shared("generated/walk") else { return };
    let with_code = show(&walk, "bts.raw", "--bts --show branches --format json");
    assert!(branch_list(&with_code) == truth(&walk, "branches.txt"));
    let kinds = |ran: &Ran| {
        let mut counts = BTreeMap::new();
        ran.objects("branch")
            .iter()
            .for_each(|one| *counts.entry(one["kind"].to_string()).or_insert(0) += 1);
        counts
    };
    assert_eq!(kinds(&with_code), kinds(&show(&walk, "pt.raw", "--show branches --format json")));
    let ips = show(&walk, "bts.raw", "--bts --show ips").stdout;
    assert!(ips.lines().count() > 16_000 && truth(&walk, "ips.txt").contains(&ips));

    let wide = std::fs::read(walk.join("bts.raw")).unwrap();
    let narrow: Vec<u8> = wide.chunks(8).flat_map(|word| word[..4].to_vec()).collect();
    let bare = run_with_input(&mut decode("-", "--bts=32 --show branches --format json"), &narrow)
        .exits(0);
    assert!(branch_list(&bare) == truth(&walk, "branches.txt"));
    assert_eq!(kinds(&bare), BTreeMap::from([("null".into(), 3100)]));

    let cut = run_with_input(&mut decode("-", "--bts --format json"), &wide[..50]).exits(3);
    assert_eq!(cut.objects("summary")[0]["taken_branches"], 2);
    assert!(cut.stderr.contains("offset 0x30") && cut.stderr.contains("2 bytes"), "{}", cut.stderr);
    for (flags, bytes) in
        [("--bts=32", &wide[..]), ("--bts", &narrow), ("--bts", &wide[8..][..2400])]
    {
        let misread = run_with_input(&mut decode("-", &format!("{flags} --show edges")), bytes);
        assert!(misread.stderr.contains("probably wrong"), "{flags}: {}", misread.stderr);
    }
    assert_eq!(bare.stderr, "");
    let wrong = run(&mut decode(walk.join("pt.raw"), "--bts --show edges")).exits(1);
    assert!(wrong.stderr.contains("leave --bts out"), "{}", wrong.stderr);
}

#[test]
fn the_demo_shows_a_call_tree_and_hot_functions() {
    let demo = run(ptdec().arg("demo")).exits(0);
    assert!(
        demo.stdout.contains(" 465    fib\n") && demo.stdout.contains("%  fib\n"),
        "{}",
        demo.stdout
    );
    assert_eq!(demo.stderr, "");
}
