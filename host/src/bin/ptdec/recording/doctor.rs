//! `ptdec doctor`.

use ptdec::event::Catalog;
use ptdec::output::live;
use ptdec::record::doctor;

use crate::{Context, Outcome};

pub fn run(context: &Context) -> Outcome {
    live::findings(&mut std::io::stdout(), &doctor::examine(&Catalog::system()), context.format)?;
    Ok(0)
}
