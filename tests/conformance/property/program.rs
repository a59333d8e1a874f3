//! Programs as plain data, and how a seed makes one.

use std::ops::Range;

use fastrand::Rng;

/// The elements of each buffer: few, so that slices often overlap.
pub(super) const LEN: usize = 12;
/// The device of each buffer. Device 0 is the one under test, and the only one to run kernels.
pub(super) const BUFFER_DEVICES: [usize; 3] = [0, 0, 1];

#[derive(Clone, Debug)]
pub(super) struct Slice {
    pub(super) buffer: usize,
    pub(super) range: Range<usize>,
}

/// An operation, with a future of its own.
#[derive(Clone, Debug)]
pub(super) enum Work {
    Fill(Slice, u32),
    /// Uploads consecutive values, from this one.
    Upload(Slice, u32),
    Download(Slice),
    Copy {
        from: Slice,
        to: Slice,
    },
    Advance(Slice, u32),
    Blend {
        from: Slice,
        to: Slice,
    },
    /// A callback that holds the stream until its [`Step::Open`].
    Gate {
        blocking: bool,
        fails: bool,
    },
    Callback {
        fails: bool,
    },
    Timer,
}

#[derive(Clone, Debug)]
pub(super) enum Step {
    /// Queues work. Its future is dropped at once unless `awaited`.
    Queue {
        stream: usize,
        work: Work,
        awaited: bool,
    },
    Record {
        stream: usize,
    },
    /// Waits on the event of the step with this number.
    Wait {
        stream: usize,
        event: usize,
    },
    Cancel {
        stream: usize,
    },
    /// Opens the gate of the step with this number.
    Open {
        gate: usize,
    },
    /// Lets a stream catch up. No gate is shut here.
    Drain {
        stream: usize,
    },
    Yield,
}

pub(super) struct Program {
    /// The device of each stream.
    pub(super) streams: Vec<usize>,
    pub(super) steps: Vec<Step>,
}

struct Generator {
    rng: Rng,
    program: Program,
    /// The streams in use. One that fails gives its place to a new one, sooner or later.
    active: Vec<usize>,
    shut: Vec<usize>,
    events: Vec<usize>,
    /// In how many of 100 steps something goes wrong.
    trouble: u32,
}

pub(super) fn generate(seed: u64) -> Program {
    let mut rng = Rng::with_seed(seed);
    let mut generator = Generator {
        trouble: [0, 1, 3, 8][rng.usize(..4)],
        program: Program {
            streams: Vec::new(),
            steps: Vec::new(),
        },
        active: Vec::new(),
        shut: Vec::new(),
        events: Vec::new(),
        rng,
    };
    for _ in 0..generator.rng.usize(2..12) {
        let stream = generator.new_stream();
        generator.active.push(stream);
    }
    for _ in 0..generator.rng.usize(10..200) {
        generator.add_step();
    }
    generator.open_all();
    generator.finish()
}

impl Generator {
    fn new_stream(&mut self) -> usize {
        self.program
            .streams
            .push(usize::from(self.rng.u32(..5) == 0));
        self.program.streams.len() - 1
    }

    fn add_step(&mut self) {
        let place = self.rng.usize(..self.active.len());
        let stream = self.active[place];
        let troubled = self.rng.u32(..100) < self.trouble;
        let step = match self.rng.u32(..100) {
            ..40 if troubled => Step::Cancel { stream },
            _ if troubled => self.queue(stream, true),
            ..7 => {
                self.events.push(self.program.steps.len());
                Step::Record { stream }
            }
            7..13 if !self.events.is_empty() => {
                let event = self.events[self.rng.usize(..self.events.len())];
                Step::Wait { stream, event }
            }
            13..19 if !self.shut.is_empty() => Step::Open {
                gate: self.shut.swap_remove(self.rng.usize(..self.shut.len())),
            },
            19..21 => {
                self.open_all();
                Step::Drain { stream }
            }
            21..26 => Step::Yield,
            _ => self.queue(stream, false),
        };
        self.program.steps.push(step);
        if self.rng.u32(..100) < 2 + 3 * self.trouble {
            self.active[place] = self.new_stream();
        }
    }

    fn queue(&mut self, stream: usize, fails: bool) -> Step {
        let device = self.program.streams[stream];
        let (len, value) = (
            self.rng.usize(..=LEN).min(self.rng.usize(1..=LEN)),
            self.rng.u32(..),
        );
        let own = self.slice(Some(device), len);
        let work = match self.rng.u32(..if fails { 3 } else { 26 }) {
            0..2 => {
                self.shut.push(self.program.steps.len());
                let blocking = self.rng.bool();
                Work::Gate { blocking, fails }
            }
            2 => Work::Callback { fails },
            3 => Work::Timer,
            4..7 => Work::Upload(own, value),
            7..12 => Work::Download(own),
            12..16 => self.copy(own),
            16..20 if device == 0 => Work::Advance(own, value),
            20..23 if device == 0 => match self.slice(Some(0), len) {
                from if overlap(&from, &own) => Work::Advance(own, value),
                from => Work::Blend { from, to: own },
            },
            _ => Work::Fill(own, value),
        };
        let awaited = self.rng.bool();
        Step::Queue {
            stream,
            work,
            awaited,
        }
    }

    fn copy(&mut self, own: Slice) -> Work {
        match (self.slice(None, own.range.len()), self.rng.bool()) {
            (other, _) if overlap(&other, &own) => Work::Download(own),
            (from, true) => Work::Copy { from, to: own },
            (to, false) => Work::Copy { from: own, to },
        }
    }

    fn slice(&mut self, device: Option<usize>, len: usize) -> Slice {
        let buffers = 0..BUFFER_DEVICES.len();
        let fitting =
            buffers.filter(|&buffer| device.is_none_or(|on| on == BUFFER_DEVICES[buffer]));
        let start = self.rng.usize(..=LEN - len);
        Slice {
            buffer: self
                .rng
                .choice(Vec::from_iter(fitting))
                .expect("each device has a buffer"),
            range: start..start + len,
        }
    }

    fn open_all(&mut self) {
        self.rng.shuffle(&mut self.shut);
        self.program
            .steps
            .extend(self.shut.drain(..).map(|gate| Step::Open { gate }));
    }

    /// Keeps every future of a cancelled stream: only there can the model not infer an outcome.
    fn finish(mut self) -> Program {
        let cancelled = Vec::from_iter(
            (0..self.program.streams.len()).map(|stream| self.program.cancels(stream)),
        );
        for step in &mut self.program.steps {
            if let Step::Queue {
                stream, awaited, ..
            } = step
            {
                *awaited |= cancelled[*stream];
            }
        }
        self.program
    }
}

impl Program {
    pub(super) fn cancels(&self, cancelled: usize) -> bool {
        let mut steps = self.steps.iter();
        steps.any(|step| matches!(step, Step::Cancel { stream } if *stream == cancelled))
    }
}

fn overlap(a: &Slice, b: &Slice) -> bool {
    a.buffer == b.buffer && a.range.start < b.range.end && b.range.start < a.range.end
}

/// The message with which the callback of step `number` fails.
pub(super) fn failure_message(number: usize) -> String {
    format!("<step {number}>")
}
