//! `--to lcov`, against gcov and genhtml.

use std::collections::BTreeMap;

use crate::support::{PT, Recorded};
use crate::workshop::line_of;

const SOURCE: &str = include_str!("programs/covered.c");

fn fields<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = Vec<&'a str>> {
    text.lines().filter_map(move |line| Some(line.strip_prefix(key)?.split(',').collect()))
}

#[test]
fn lines_and_branches_agree_with_gcov() {
    let Some(traced) = Recorded::trace("covered.c", "-O0", PT) else { return };
    let (lcov, shop) = (traced.text("lcov"), &traced.shop);
    assert_eq!(fields(&lcov, "SF:").count(), 1, "{lcov}");
    assert!(lcov.contains(&format!("FN:{},factorial\n", line_of(SOURCE, "int factorial"))));
    assert!(lcov.contains("FNDA:5,factorial\n") && lcov.contains("FNDA:0,never\n"));

    shop.tool("cc --coverage -O0 covered.c -o counted").unwrap();
    shop.succeed(&mut std::process::Command::new(shop.path("counted")));
    let Some(gcov) = shop.tool("gcov --stdout --json-format -b counted-covered.gcda") else {
        return;
    };
    let gcov: serde_json::Value = serde_json::from_str(&gcov).unwrap();
    let (mut lines, mut branches) = (BTreeMap::new(), BTreeMap::new());
    for line in gcov["files"][0]["lines"].as_array().unwrap() {
        let number = line["line_number"].to_string();
        lines.insert(number.clone(), line["count"].to_string());
        let counts = line["branches"].as_array().unwrap().iter();
        branches.insert(number, Vec::from_iter(counts.map(|it| it["count"].to_string())));
    }
    // gcov also lists labels, which have no code and so no entry in the line table.
    for label in ["case 0:", "case 1:", "default:"] {
        lines.remove(&line_of(SOURCE, label).to_string());
    }
    let ours = fields(&lcov, "DA:").map(|it| (it[0].to_owned(), it[1].to_owned()));
    assert_eq!(ours.collect::<BTreeMap<_, _>>(), lines);

    // gcov counts the cases of a switch, where the machine has jumps.
    branches.remove(&line_of(SOURCE, "switch").to_string());
    assert_eq!(branches.values().flatten().count(), 16);
    for (line, mut theirs) in branches {
        let mut ours: Vec<_> =
            fields(&lcov, "BRDA:").filter(|it| it[0] == line).map(|it| it[3]).collect();
        ours.sort_unstable();
        theirs.sort_unstable();
        assert_eq!(ours, theirs, "line {line}");
    }

    let Some(said) = shop.tool("genhtml --branch-coverage -o pages out.lcov") else { return };
    let hit = lines.values().filter(|count| *count != "0").count();
    assert!(said.contains(&format!("({hit} of {} lines)", lines.len())), "{said}");
    assert!(said.contains("(4 of 5 functions)"), "{said}");
}
