//! Names that hold markup, quotes, line ends, escapes and invalid UTF-8 stay text.

use serde_json::json;

use crate::browser::Terminal;
use crate::common::run;
use crate::page::use_page;
use crate::support::{Recorded, python};

const NAME: &[u8] = b"=</script><img src=x onerror=a()>]]>&\"';,\nDA:1\x1b[2J\xff";
const RAW: &str = "=</script><img src=x onerror=a()>]]>&\"';,\nDA:1\x1b[2J\u{fffd}";
const SHOWN: &str = "=</script><img src=x onerror=a()>]]>&\"';,\\x0aDA:1\\x1b[2J\u{fffd}";

/// A trace of a program whose function, thread and source file are all named with `NAME`.
fn recording() -> Option<Recorded> {
    let mut built = Recorded::at("perf.data".into());
    let blank = "n".repeat(NAME.len());
    let source = format!(
        "#line 1 \"{blank}\"\n\
         int {blank}(int n) {{ int sum = 0; while (n--) sum += n; return sum; }}\n\
         int prctl(int, const char *);\n\
         int main(void) {{ prctl(15, \"{blank}\"); return !{blank}(20000); }}\n"
    );
    let program = built.shop.compile("named.c", &source, "-O0 -static")?;
    let mut bytes = std::fs::read(&program).unwrap();
    let places: Vec<_> = memchr::memmem::find_iter(&bytes, &blank).collect();
    places.iter().for_each(|&at| bytes[at..at + NAME.len()].copy_from_slice(NAME));
    std::fs::write(program, bytes).unwrap();
    built = built.record("record --emulate -e intel_pt//u")?;
    Some(built)
}

#[test]
fn names_stay_text_in_every_format() {
    let Some(recorded) = recording() else { return };
    let texts = ["folded", "flamegraph", "lcov", "html"].map(|format| recorded.text(format));
    let reports = ["text", "csv", "json"]
        .map(|it| recorded.run(&format!("report --calls --format {it}")).stdout);
    for text in texts.iter().chain(&reports) {
        assert!(
            text.contains("onerror=a()") && !text.contains('\x1b') && !text.contains("\nDA:1\\")
        );
    }
    let stack = format!(";main;{}", SHOWN.replace(';', ":"));
    let stacks = recorded.folded("");
    assert!(stacks.keys().any(|it| it.starts_with("=</script><img_;") && it.ends_with(&stack)));
    assert!(texts[2].lines().all(|line| !line.starts_with("FN") || line.matches(',').count() <= 1));
    assert!(reports[1].lines().nth(1).unwrap().starts_with("\"'=</script>"));

    if let Some(mut python) = python("xml") {
        let script = "import sys, xml.etree.ElementTree as t; print(*t.parse(sys.argv[1]).getroot().itertext())";
        python
            .env("PYTHONUTF8", "1")
            .args(["-c", script])
            .arg(recorded.shop.path("out.flamegraph"));
        assert!(run(&mut python).exits(0).stdout.contains(SHOWN));
    }
    let steps = "see(texts('#code-name')); see(document.images.length)";
    assert!(use_page(&recorded, steps).is_none_or(|seen| seen == json!([[SHOWN], 0])));
    assert!(recorded.timeline(&[RAW]).is_none_or(|events| events.len() == 2));
    assert!(recorded.pprof("-raw").is_none_or(|text| text.contains(SHOWN)));
    let query = "select symbol from t group by 1 order by count(*) desc limit 1";
    assert!(recorded.query(query).is_none_or(|answer| answer == json!([[RAW]])));
    if let Some(terminal) = Terminal::open(&recorded, "report") {
        terminal.press("a", SHOWN);
    }
}
