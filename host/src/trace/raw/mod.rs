//! Raw AUX dumps: reading them, and decoding them into a [`View`].

mod bts;
mod hex;
mod losses;
mod packets;
mod parallel;
mod pt;
mod settings;
mod source;
mod view;

pub use bts::{decode_bts, read_records};
pub use losses::{Losses, Problem};
pub use packets::{PacketView, explain_missing_code, read_packets};
pub use pt::decode_pt;
pub use settings::{Cpu, DumpFlags, FlowFlags, Images, Range, Shard};
pub use source::{Opened, Source};
pub use view::{Code, Totals, View};
