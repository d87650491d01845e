//! Processor faults that show in a trace, and which processors have them.

/// A processor fault with a workaround, named as in Intel's specification updates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Erratum {
    /// A PSB+ just before a TIP.PGE holds a FUP, although tracing is off.
    Bdm70,
    /// The branch just before a transaction aborts may get a wrong target.
    Bdm64,
    /// An OVF replaces the end of a CYC.
    Skd007,
    /// The FUP or TIP.PGE after an OVF is missing.
    Skd010,
    /// A VM entry that turns tracing off sends a FUP as if it had been interrupted.
    Skd022,
    /// A direct branch that leaves the filter range gives a TIP.PGD without an address.
    Skl014,
    /// A stray TIP.PGD follows an OVF.
    Apl11,
    /// A FUP follows an OVF, although tracing is off.
    Apl12,
    /// A CYC is lost just before a PSB.
    Skl168,
    /// In a guest with a TSC offset or scale, a TMA is corrupt and one byte too long.
    Skz84,
}

use Erratum::{Apl11, Apl12, Bdm64, Bdm70, Skd007, Skd010, Skd022, Skl014, Skl168, Skz84};

impl Erratum {
    /// Every erratum.
    pub const ALL: &[Self] =
        &[Bdm70, Bdm64, Skd007, Skd010, Skd022, Skl014, Apl11, Apl12, Skl168, Skz84];

    /// The name, in lower case.
    pub const fn name(self) -> &'static str {
        match self {
            Bdm70 => "bdm70",
            Bdm64 => "bdm64",
            Skd007 => "skd007",
            Skd010 => "skd010",
            Skd022 => "skd022",
            Skl014 => "skl014",
            Apl11 => "apl11",
            Apl12 => "apl12",
            Skl168 => "skl168",
            Skz84 => "skz84",
        }
    }

    /// The erratum called `name`, in either case.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|erratum| erratum.name().eq_ignore_ascii_case(name))
    }
}

/// A set of errata.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Errata(u32);

impl Errata {
    /// The empty set.
    pub const NONE: Self = Self(0);

    /// This set and `erratum`.
    #[must_use]
    pub const fn with(self, erratum: Erratum) -> Self {
        Self(self.0 | 1 << erratum as u32)
    }

    /// Whether `erratum` is in the set.
    #[inline]
    pub const fn contains(self, erratum: Erratum) -> bool {
        self.0 >> erratum as u32 & 1 != 0
    }

    /// The errata of an Intel processor, whatever its stepping; `None` if the model is not known.
    pub fn of_cpu(family: u32, model: u32) -> Option<Self> {
        let errata: &[Erratum] = match (family, model) {
            // Broadwell
            (6, 61 | 71 | 79 | 86) => &[Bdm70, Bdm64],
            // Skylake, Kaby Lake, Comet Lake
            (6, 78 | 94 | 142 | 158 | 165 | 166) => {
                &[Bdm70, Skd007, Skd010, Skd022, Skl014, Skl168]
            }
            // Skylake and Ice Lake servers
            (6, 85 | 106 | 108) => &[Bdm70, Skd022, Skl014, Skz84],
            // Cannon Lake to Rocket Lake
            (6, 102 | 125 | 126 | 140 | 141 | 167 | 168) => &[Bdm70, Skd022, Skl014],
            // Servers from Sapphire Rapids on
            (6, 143 | 173 | 174 | 207) | (19, 1) => &[Bdm70, Skd022, Skz84],
            // Clients from Alder Lake on
            (6, 151 | 154 | 170 | 172 | 181 | 183 | 186 | 189 | 191 | 197 | 198 | 204 | 213)
            | (18, 1 | 3) => &[Bdm70, Skd022, Apl11],
            // Goldmont
            (6, 92 | 95) => &[Apl11, Apl12],
            // Later Atom cores
            (6, 122 | 134 | 150 | 156 | 175 | 182 | 221) => &[Apl11],
            _ => return None,
        };
        Some(errata.iter().copied().fold(Self::NONE, Self::with))
    }
}
