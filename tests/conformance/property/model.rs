//! The rules of ordering and failure, applied one step at a time.

use std::collections::{BTreeSet, HashMap};

use stream_executor::{Error, ErrorKind};

use super::execute::{History, Seen};
use super::program::{BUFFER_DEVICES, LEN, Program, Slice, Step, Work, failure_message};
use crate::kernels::stepped;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    /// The callback of the step with this number.
    Callback(usize),
    Cancel,
}

/// The first causes that something may have failed with. Empty if it has not failed.
type Causes = BTreeSet<Cause>;

#[derive(Clone, Default)]
struct Element {
    value: u32,
    poison: Causes,
}

#[derive(Default)]
struct Stream {
    failure: Causes,
    /// Whether a later step cancels it, which may catch any work that has not finished by then.
    will_be_cancelled: bool,
    /// The step of the first gate that is still shut when it is cancelled.
    held_from: Option<usize>,
}

struct Model {
    memory: Vec<Vec<Element>>,
    streams: Vec<Stream>,
    events: HashMap<usize, Causes>,
}

pub(super) fn check(program: &Program, history: &History) -> Result<(), String> {
    let stream = |stream| Stream {
        failure: Causes::new(),
        will_be_cancelled: program.cancels(stream),
        held_from: held_from(program, stream),
    };
    let mut model = Model {
        memory: vec![vec![Element::default(); LEN]; BUFFER_DEVICES.len()],
        streams: (0..program.streams.len()).map(stream).collect(),
        events: HashMap::new(),
    };
    for (number, (step, seen)) in program.steps.iter().zip(&history.steps).enumerate() {
        let checked = model.step(number, step, seen);
        checked.map_err(|problem| format!("step {number}: {problem}"))?;
    }

    for (buffer, (elements, reads)) in model.memory.iter().zip(&history.memory).enumerate() {
        for (index, (element, read)) in elements.iter().zip(reads).enumerate() {
            let checked = match read {
                Ok(data) => check_success(&element.poison, data, &[element.value]),
                Err(error) => check_failure(&element.poison, error),
            };
            checked
                .map_err(|problem| format!("at the end, buffer {buffer}[{index}]: {problem}"))?;
        }
    }
    Ok(())
}

fn held_from(program: &Program, held: usize) -> Option<usize> {
    let mut shut = BTreeSet::new();
    for (number, step) in program.steps.iter().enumerate() {
        match *step {
            Step::Queue {
                stream,
                work: Work::Gate { .. },
                ..
            } if stream == held => shut.insert(number),
            Step::Open { gate } => shut.remove(&gate),
            Step::Cancel { stream } if stream == held => return shut.first().copied(),
            _ => continue,
        };
    }
    None
}

fn check_success(failure: &Causes, data: &[u32], expected: &[u32]) -> Result<(), String> {
    if !failure.is_empty() {
        Err(format!("it is Ok, but must fail with one of {failure:?}"))
    } else if data != expected {
        Err(format!("it gives {data:?}, not {expected:?}"))
    } else {
        Ok(())
    }
}

fn check_failure(causes: &Causes, error: &Error) -> Result<(), String> {
    let explains = |cause: &Cause| match *cause {
        Cause::Cancel => error.kind() == ErrorKind::Cancelled,
        Cause::Callback(number) => {
            error.kind() == ErrorKind::Callback
                && error.to_string().contains(&failure_message(number))
        }
    };
    match causes.iter().any(explains) {
        true => Ok(()),
        false => Err(format!(
            "it fails with {error:?}, but the possible causes are {causes:?}"
        )),
    }
}

impl Stream {
    /// `causes`, and a cancel if one can get there first.
    fn or_cancel(&self, causes: &Causes) -> Causes {
        let cancel = self.will_be_cancelled.then_some(Cause::Cancel);
        causes.iter().copied().chain(cancel).collect()
    }

    /// Checks the outcome of something that must fail if `doom` holds a cause, and otherwise gives
    /// `expected`. Returns the causes if it failed.
    fn judge(&mut self, doom: Causes, seen: &Seen, expected: &[u32]) -> Result<Causes, String> {
        match seen {
            Seen::Resolved(Ok(data)) => check_success(&doom, data, expected)?,
            Seen::Resolved(Err(error)) | Seen::Refused(error) => {
                self.failure = self.or_cancel(&doom);
                check_failure(&self.failure, error)?;
            }
            Seen::Accepted => self.failure = doom,
        }
        Ok(self.failure.clone())
    }
}

impl Model {
    fn step(&mut self, number: usize, step: &Step, seen: &Seen) -> Result<(), String> {
        let (Step::Queue { stream: index, .. }
        | Step::Record { stream: index }
        | Step::Wait { stream: index, .. }
        | Step::Cancel { stream: index }
        | Step::Drain { stream: index }) = *step
        else {
            return Ok(());
        };
        let stream = &mut self.streams[index];
        if stream.held_from.is_some_and(|gate| gate < number) && matches!(step, Step::Queue { .. })
        {
            stream.failure.insert(Cause::Cancel);
        }
        if let Seen::Refused(error) = seen {
            // Only a stream that has failed refuses a call, and the call then has no effect.
            if stream.failure.is_empty() {
                return Err(format!("a healthy stream refuses it with {error:?}"));
            }
            return check_failure(&stream.or_cancel(&stream.failure), error);
        }

        match step {
            Step::Queue { work, .. } => return self.work(number, index, work, seen),
            Step::Record { .. } | Step::Drain { .. } => {
                let failure = stream.judge(stream.failure.clone(), seen, &[])?;
                self.events.insert(number, failure);
            }
            Step::Wait { event, .. } if stream.failure.is_empty() => {
                stream.failure = self.events[event].clone();
            }
            Step::Cancel { .. } => drop(stream.failure.insert(Cause::Cancel)),
            _ => {}
        }
        Ok(())
    }

    fn work(
        &mut self,
        number: usize,
        stream: usize,
        work: &Work,
        seen: &Seen,
    ) -> Result<(), String> {
        let mut doom = Causes::new();
        let mut read = |slice: &Slice| {
            let elements = &self.memory[slice.buffer][slice.range.clone()];
            doom.extend(elements.iter().flat_map(|element| &element.poison));
            Vec::from_iter(elements.iter().map(|element| element.value))
        };
        let mut expected = Vec::new();
        let write = match work {
            Work::Fill(to, value) => Some((to, vec![*value; to.range.len()])),
            Work::Upload(to, first) => Some((
                to,
                (0..to.range.len() as u32)
                    .map(|offset| first.wrapping_add(offset))
                    .collect(),
            )),
            Work::Copy { from, to } => Some((to, read(from))),
            Work::Advance(data, salt) => Some((
                data,
                read(data)
                    .into_iter()
                    .map(|value| stepped(value, *salt))
                    .collect(),
            )),
            Work::Blend { from, to } => {
                let pairs = read(to).into_iter().zip(read(from));
                Some((
                    to,
                    pairs.map(|(value, term)| stepped(value, term)).collect(),
                ))
            }
            Work::Download(from) => {
                expected = read(from);
                None
            }
            Work::Gate { fails, .. } | Work::Callback { fails } => {
                doom.extend(fails.then_some(Cause::Callback(number)));
                None
            }
            Work::Timer => None,
        };

        let stream = &mut self.streams[stream];
        if !stream.failure.is_empty() {
            doom = stream.failure.clone();
        }
        let poison = stream.judge(doom, seen, &expected)?;
        if let Some((to, values)) = write {
            for (element, value) in self.memory[to.buffer][to.range.clone()]
                .iter_mut()
                .zip(values)
            {
                let poison = poison.clone();
                *element = Element { value, poison };
            }
        }
        Ok(())
    }
}
