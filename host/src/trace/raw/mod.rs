//! Raw AUX dumps: reading them, and decoding them into a [`View`](super::View).

mod bts;
mod hex;
mod losses;
mod packets;
mod pt;
mod settings;
mod source;

pub use bts::{decode_bts, read_records};
pub use losses::{Losses, Problem};
pub use packets::{PacketView, explain_missing_code, read_packets};
pub use pt::decode_pt;
pub use settings::{DumpFlags, FlowFlags, Images};
pub use source::{Opened, Source};
