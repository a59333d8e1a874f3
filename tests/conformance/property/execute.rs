//! Runs a program on real devices, and notes what every call and future gives.

use std::collections::HashMap;

use futures::future::{BoxFuture, FutureExt, TryFutureExt};
use stream_executor::{Buffer, Completion, Device, Error, Result, Stream, StreamConfig};
use tokio::sync::oneshot;

use super::program::{BUFFER_DEVICES, LEN, Program, Slice, Step, Work, failure_message};
use crate::harness::Outcome;
use crate::kernels::Steps;
use crate::support::read;

#[derive(Debug)]
pub(super) enum Seen {
    /// The call was accepted and has no future, or its future was dropped.
    Accepted,
    Refused(Error),
    /// What the future gave. Only a download has data.
    Resolved(Result<Vec<u32>>),
}

pub(super) struct History {
    pub(super) steps: Vec<Seen>,
    /// What reading each element of each buffer gives at the end.
    pub(super) memory: Vec<Vec<Result<Vec<u32>>>>,
}

type Pending = BoxFuture<'static, Result<Vec<u32>>>;

fn no_data<T: Send + 'static>(completion: Completion<T>) -> Pending {
    completion.map_ok(|_| Vec::new()).boxed()
}

struct Executor<'a> {
    kernels: &'a Steps,
    buffers: Vec<Buffer<u32>>,
    /// Dropping a sender opens its gate.
    gates: HashMap<usize, oneshot::Sender<()>>,
}

pub(super) async fn run(
    program: &Program,
    devices: &[Device; 2],
    kernels: &Steps,
    inline: bool,
) -> Outcome<History> {
    // Of any three streams, one is an ordinary one.
    let config = |number| StreamConfig::new().inline(inline && number % 3 != 0);
    let streams = Vec::from_iter(
        program
            .streams
            .iter()
            .enumerate()
            .map(|(number, &device)| devices[device].stream_with(config(number))),
    );
    let mut executor = Executor {
        kernels,
        buffers: Vec::new(),
        gates: HashMap::new(),
    };
    for device in BUFFER_DEVICES {
        executor.buffers.push(devices[device].alloc(LEN).await?);
    }

    let mut events = HashMap::new();
    let mut calls: Vec<Result<Option<Pending>>> = Vec::new();
    for (number, step) in program.steps.iter().enumerate() {
        let mut call = Ok(None);
        match *step {
            Step::Queue {
                stream,
                ref work,
                awaited,
            } => {
                let pending = executor.queue(number, &streams[stream], work);
                call = pending.map(|pending| awaited.then_some(pending));
            }
            Step::Record { stream } => {
                let event = streams[stream].record()?;
                call = Ok(Some(event.clone().map_ok(|()| Vec::new()).boxed()));
                events.insert(number, event);
            }
            Step::Wait { stream, event } => {
                call = streams[stream].wait(&events[&event]).map(|()| None)
            }
            Step::Cancel { stream } => streams[stream].cancel(),
            Step::Open { gate } => drop(executor.gates.remove(&gate)),
            Step::Drain { stream } => {
                let drained = no_data(streams[stream].synchronize()).await;
                call = Ok(Some(std::future::ready(drained).boxed()));
            }
            Step::Yield => tokio::task::yield_now().await,
        }
        calls.push(call);
    }
    drop(streams);

    // Memory is read first, so that nothing but its conflicts orders it behind the program.
    let mut memory = Vec::new();
    for (buffer, device) in executor.buffers.iter().zip(BUFFER_DEVICES) {
        let mut elements = Vec::new();
        for index in 0..LEN {
            elements.push(read(&devices[device], &buffer.slice(index..=index)?).await);
        }
        memory.push(elements);
    }
    let mut steps = Vec::new();
    for call in calls {
        steps.push(match call {
            Ok(None) => Seen::Accepted,
            Ok(Some(pending)) => Seen::Resolved(pending.await),
            Err(error) => Seen::Refused(error),
        });
    }
    Ok(History { steps, memory })
}

impl Executor<'_> {
    fn queue(&mut self, number: usize, stream: &Stream, work: &Work) -> Result<Pending> {
        let at = |slice: &Slice| self.buffers[slice.buffer].slice(slice.range.clone());
        let verdict = move |fails: bool| match fails {
            true => Err(Error::other(failure_message(number))),
            false => Ok(()),
        };
        Ok(match *work {
            Work::Fill(ref to, value) => no_data(stream.fill(&at(to)?, value)?),
            Work::Upload(ref to, first) => {
                let values = (0..to.range.len() as u32).map(|offset| first.wrapping_add(offset));
                no_data(stream.upload(&at(to)?, Vec::from_iter(values))?)
            }
            Work::Download(ref from) => stream.download(&at(from)?)?.boxed(),
            Work::Copy { ref from, ref to } => no_data(stream.copy_to(&at(from)?, &at(to)?)?),
            Work::Advance(ref data, salt) => {
                no_data(self.kernels.advance(stream, &at(data)?, salt)?)
            }
            Work::Blend { ref from, ref to } => {
                no_data(self.kernels.blend(stream, &at(from)?, &at(to)?)?)
            }
            Work::Callback { fails } => {
                no_data(stream.then_try_host_callback(move || verdict(fails))?)
            }
            Work::Timer => no_data(stream.start_timer()?.stop()?),
            Work::Gate { blocking, fails } => {
                let (opener, opened) = oneshot::channel();
                self.gates.insert(number, opener);
                let passage = opened.map(move |_| verdict(fails));
                no_data(match blocking {
                    true => {
                        stream.then_try_host_callback(|| futures::executor::block_on(passage))?
                    }
                    false => stream.then_try_async_callback(|| passage)?,
                })
            }
        })
    }
}
