//! How a trace was recorded.

use ptdec_pt::{Config, Errata, Erratum, Filter};

use crate::status::*;
use crate::storage::{self, Checked};

/// Processor faults with a workaround, as bits.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs, reason = "named as in Intel's specification updates")]
pub enum ptdec_erratum {
    PTDEC_ERRATUM_BDM70 = 1,
    PTDEC_ERRATUM_BDM64 = 2,
    PTDEC_ERRATUM_SKD007 = 4,
    PTDEC_ERRATUM_SKD010 = 8,
    PTDEC_ERRATUM_SKD022 = 16,
    PTDEC_ERRATUM_SKL014 = 32,
    PTDEC_ERRATUM_APL11 = 64,
    PTDEC_ERRATUM_APL12 = 128,
    PTDEC_ERRATUM_SKL168 = 256,
    PTDEC_ERRATUM_SKZ84 = 512,
}

pub(crate) fn erratum_bit(erratum: Erratum) -> u32 {
    1 << erratum as u32
}

fn bits(errata: Errata) -> u32 {
    let held = Erratum::ALL.iter().filter(|&&erratum| errata.contains(erratum));
    held.fold(0, |bits, &erratum| bits | erratum_bit(erratum))
}

/// One of the processor's address ranges. Only the workaround for SKL014 needs them.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct ptdec_filter {
    /// Its first address.
    pub first: u64,
    /// Its last address; 0 if the range is not used.
    pub last: u64,
    /// Whether reaching it ends the trace, rather than being traced.
    pub stops: bool,
}

/// What a PT decoder must be told. Start from `ptdec_default_config`. A clock value of 0 is unknown.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct ptdec_config {
    /// Added to every offset that is reported.
    pub offset: u64,
    /// The address ranges.
    pub filters: [ptdec_filter; 4],
    /// The `PTDEC_ERRATUM_` bits to work around.
    pub errata: u32,
    /// EAX of CPUID leaf 0x15.
    pub crystal_ticks: u32,
    /// EBX of CPUID leaf 0x15.
    pub tsc_ticks: u32,
    /// The MTCFreq that was set, from 0 to 15.
    pub mtc_frequency: u8,
    /// The highest core-to-bus ratio without turbo.
    pub nominal_ratio: u8,
    /// Trust the length of a core cycle across an overflow.
    pub keep_calibration_on_overflow: bool,
    /// Take the first byte for the start of a packet, rather than look for a PSB.
    pub no_sync: bool,
    /// After a flow error, go on at the next packet with an address rather than at the next PSB.
    pub resync: bool,
    /// Report an event at each branch by which time has moved on. This is much slower.
    pub tick_events: bool,
    /// Report changes of the interrupt flag, which Event Trace records.
    pub iflags_events: bool,
}

/// The configuration that a null pointer stands for: only BDM70 is worked around.
#[unsafe(no_mangle)]
pub extern "C" fn ptdec_default_config() -> ptdec_config {
    ptdec_config { errata: bits(Config::default().errata), ..ptdec_config::default() }
}

/// Sets `config->errata` for an Intel processor. `PTDEC_NOT_FOUND` leaves them as they were.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptdec_config_set_cpu(
    config: *mut ptdec_config,
    family: u32,
    model: u32,
) -> ptdec_status {
    storage::status(|| {
        // SAFETY: the crate's contract.
        let config = unsafe { config.as_mut() }.ok_or(PTDEC_ERROR_NULL)?;
        config.errata = bits(Errata::of_cpu(family, model).ok_or(PTDEC_NOT_FOUND)?);
        Ok(PTDEC_OK)
    })
}

pub(crate) fn convert(given: Option<&ptdec_config>) -> Checked<Config> {
    let mut config = Config::default();
    let Some(given) = given else { return Ok(config) };
    let chosen = Erratum::ALL.iter().filter(|&&erratum| given.errata & erratum_bit(erratum) != 0);
    config.errata = chosen.copied().fold(Errata::NONE, Errata::with);
    if bits(config.errata) != given.errata || given.mtc_frequency > 15 {
        return Err(PTDEC_ERROR_ARGUMENT);
    }
    config.filters = given.filters.map(|ptdec_filter { first, last, stops }| {
        (last != 0)
            .then(|| if stops { Filter::stop(first, last) } else { Filter::trace(first, last) })
    });
    let clock = &mut config.clock;
    (clock.crystal_ticks, clock.tsc_ticks) = (given.crystal_ticks, given.tsc_ticks);
    (clock.mtc_frequency, clock.nominal_ratio) = (given.mtc_frequency, given.nominal_ratio);
    clock.keep_calibration_on_overflow = given.keep_calibration_on_overflow;
    (config.offset, config.no_sync, config.resync) = (given.offset, given.no_sync, given.resync);
    (config.tick_events, config.iflags_events) = (given.tick_events, given.iflags_events);
    Ok(config)
}
