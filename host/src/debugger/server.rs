//! Serves one connection.

use std::io;
use std::marker::PhantomData;

use anyhow::{Result, bail};
use gdbstub::common::Signal;
use gdbstub::conn::ConnectionExt;
use gdbstub::stub::run_blocking::{BlockingEventLoop, Event, WaitForStopReasonError};
use gdbstub::stub::{GdbStub, SingleThreadStopReason};

use super::{Link, Replay};

/// A longer packet ends the connection. gdb is told this size.
const LONGEST_PACKET: usize = 16 << 10;

struct EventLoop<'a>(PhantomData<Replay<'a>>);

impl<'a> BlockingEventLoop for EventLoop<'a> {
    type Target = Replay<'a>;
    type Connection = Link;
    type StopReason = SingleThreadStopReason<u64>;

    fn wait_for_stop_reason(
        replay: &mut Replay<'a>,
        link: &mut Link,
    ) -> Result<Event<Self::StopReason>, WaitForStopReasonError<std::convert::Infallible, io::Error>>
    {
        loop {
            if let Some(reason) = replay.run_for_a_while() {
                return Ok(Event::TargetStopped(reason));
            } else if link.peek().map_err(WaitForStopReasonError::Connection)?.is_some() {
                return link
                    .read()
                    .map(Event::IncomingData)
                    .map_err(WaitForStopReasonError::Connection);
            }
        }
    }

    fn on_interrupt(
        _: &mut Replay<'a>,
    ) -> Result<Option<Self::StopReason>, std::convert::Infallible> {
        Ok(Some(SingleThreadStopReason::Signal(Signal::SIGINT)))
    }
}

/// Answers gdb until it leaves.
///
/// # Errors
/// If what came over `link` is not gdb's remote protocol.
pub fn serve(replay: &mut Replay<'_>, link: Link) -> Result<()> {
    let mut buffer = vec![0; LONGEST_PACKET];
    let stub = GdbStub::builder(link).with_packet_buffer(&mut buffer).build()?;
    let Err(error) = stub.run_blocking::<EventLoop<'_>>(replay) else { return Ok(()) };
    let detail = error.to_string();
    let detail = match error.into_connection_error() {
        Some((error, _)) if error.kind() == io::ErrorKind::InvalidData => "it is cut short",
        Some(_) => return Ok(()),
        None => &detail,
    };
    bail!(
        "the connection was closed after a malformed packet: {detail}\n  only gdb's remote protocol is understood"
    )
}
