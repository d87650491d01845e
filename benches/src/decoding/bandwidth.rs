//! The jobs that only stream through memory, beside a loop that does nothing else.

use anyhow::{Result, ensure};
use ptdec_bts::{Decoder, Layout};
use ptdec_core::Branch;

use crate::bench::{Bench, best_pass};

/// Far more than any cache holds.
const SIZE: usize = 24 << 24;

pub fn run(bench: &Bench) -> Result<()> {
    let mut bytes = vec![0; SIZE];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    let words =
        || std::hint::black_box(&bytes).as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    let (reading, _) = best_pass(|| words().fold(0, u64::wrapping_add));
    bench.figure("reading memory", SIZE as f64 / 1e9 / reading, "GB/s");

    let (searching, found) = best_pass(|| ptdec_pt::find_psb(&bytes));
    ensure!(found.is_none(), "the search stopped early");
    bench.figure("PSB search", 100.0 * reading / searching, "% of that");

    let (decoding, (records, _)) = best_pass(|| {
        let (mut count, mut sum) = (0, 0_u64);
        Decoder::new(Layout::Bits64, 0).feed(&bytes, &mut |_, branch: Branch| {
            count += 1;
            sum = sum
                .wrapping_add(branch.from ^ branch.to ^ u64::from(branch.predicted == Some(true)));
        });
        (count, sum)
    });
    ensure!(records == SIZE / 24, "{records} BTS records");
    bench.figure("BTS records", 100.0 * reading / decoding, "% of that");
    Ok(())
}
