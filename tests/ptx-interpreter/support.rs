//! Wraps a few lines of PTX in a kernel, and runs it.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicBool;

use stream_executor_ptx::{
    Buffer, Error, FaultKind, Kernel, Launch, LaunchConfig, Module, Origin, Report,
};

pub(crate) const HEADER: &str = ".version 8.7\n.target sm_90\n.address_size 64\n";

/// What each kernel starts with. `%t` is the thread's index in its block, `%b` is the block's, and
/// `%mine` points to the word of `%out` that belongs to the thread.
const PROLOGUE: &str = ".entry k(.param .u64 out, .param .u64 in) { \
    .reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<64>, %t, %b; \
    .reg .b64 %d<16>, %out, %in, %mine; \
    ld.param.u64 %out, [out]; ld.param.u64 %in, [in]; mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; \
    mov.u32 %r0, %ntid.x; mad.lo.u32 %r0, %r0, %b, %t; mad.wide.u32 %mine, %r0, 4, %out;";

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Aligned([u32; 16]);

/// A kernel `k(out, in)` and how to launch it. `in` is read-only.
#[derive(Clone)]
pub(crate) struct Case {
    /// What comes before the kernel.
    pub(crate) module: String,
    pub(crate) body: String,
    pub(crate) blocks: u32,
    pub(crate) threads: u32,
    pub(crate) input: Vec<u32>,
    /// The size of `out` in words, if it is not one for each thread.
    pub(crate) words: Option<usize>,
    pub(crate) shared_bytes: usize,
    pub(crate) find_races: bool,
    pub(crate) workers: usize,
}

/// A kernel for one block. Unless there is a `module`, the first line of `body` is line 4.
pub(crate) fn case(threads: u32, body: &str) -> Case {
    Case {
        module: String::new(),
        body: body.to_owned(),
        blocks: 1,
        threads,
        input: Vec::new(),
        words: None,
        shared_bytes: 0,
        find_races: false,
        workers: 1,
    }
}

pub(crate) fn assemble(ptx: &str) {
    let Some(ptxas) = std::env::var_os("PTXAS") else {
        return;
    };
    let mut command = Command::new(ptxas);
    command.args(["-arch=sm_90", "-w", "-o", "/dev/null", "-"]);
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    (child.stdin.take().unwrap().write_all(ptx.as_bytes())).unwrap();
    assert!(child.wait().unwrap().success(), "ptxas refuses:\n{ptx}");
}

pub(crate) fn buffer(words: *mut u32, count: usize, number: usize) -> Buffer {
    Buffer {
        address: words as usize,
        size: 4 * count,
        origin: Origin::Argument(number),
        is_writable: number == 1,
        record_writes: false,
    }
}

#[track_caller]
pub(crate) fn assert_has(message: &str, words: &[&str]) {
    for word in words {
        assert!(message.contains(word), "`{message}` lacks `{word}`");
    }
}

/// What `value` gives for each of so many threads.
pub(crate) fn for_threads(threads: u32, value: impl Fn(u32) -> u32) -> Vec<u32> {
    (0..threads).map(value).collect()
}

impl Case {
    pub(crate) fn module(mut self, module: &str) -> Self {
        self.module = module.to_owned();
        self
    }

    pub(crate) fn blocks(self, blocks: u32) -> Self {
        Self { blocks, ..self }
    }

    pub(crate) fn input(mut self, input: &[u32]) -> Self {
        self.input = input.to_vec();
        self
    }

    pub(crate) fn words(mut self, words: usize) -> Self {
        self.words = Some(words);
        self
    }

    pub(crate) fn checked(mut self) -> Self {
        self.find_races = true;
        self
    }

    pub(crate) fn text(&self) -> String {
        format!("{HEADER}{}{PROLOGUE} {}\n}}\n", self.module, self.body)
    }

    pub(crate) fn kernel(&self) -> Result<Kernel, Error> {
        Module::open(&self.text())?.kernel("k")
    }

    /// Runs `kernel` once `adjust` has had its say, and returns the words of `out` too.
    pub(crate) fn launch_with(
        &self,
        kernel: &Kernel,
        stop: &AtomicBool,
        adjust: impl FnOnce(&mut LaunchConfig),
    ) -> Result<(Report, Vec<u32>), Error> {
        let words = self.words.unwrap_or((self.blocks * self.threads) as usize);
        // The buffers are far enough apart that a short overrun of one misses the other.
        let start = words.next_multiple_of(16) + 1024;
        let mut memory = vec![Aligned([0; 16]); (start + self.input.len()).div_ceil(16)];
        for (index, &word) in (start..).zip(&self.input) {
            memory[index / 16].0[index % 16] = word;
        }
        let out = memory.as_mut_ptr().cast::<u32>();
        let buffers = [
            buffer(out, words, 1),
            buffer(out.wrapping_add(start), self.input.len(), 2),
        ];
        let mut config = LaunchConfig {
            grid: [self.blocks, 1, 1],
            block: [self.threads, 1, 1],
            dynamic_shared_bytes: self.shared_bytes,
            arguments: buffers.map(|it| it.address.to_le_bytes()).concat(),
            buffers: buffers.into(),
            find_races: self.find_races,
            lacks_grid_workspace: false,
        };
        adjust(&mut config);
        // SAFETY: Both buffers are in `memory`, which is not touched until the launch has ended.
        let launch = unsafe { Launch::new(kernel, config) }?;
        std::thread::scope(|scope| {
            for _ in 1..self.workers {
                scope.spawn(|| launch.work(stop));
            }
            launch.work(stop);
        });
        let out = memory.iter().flat_map(|it| it.0).take(words);
        Ok((launch.finish(), out.collect()))
    }

    #[track_caller]
    pub(crate) fn launch(&self) -> (Report, Vec<u32>) {
        assemble(&self.text());
        let (kernel, stop) = (self.kernel().unwrap(), AtomicBool::new(false));
        self.launch_with(&kernel, &stop, |_| {}).unwrap()
    }

    /// Returns the words of `out`.
    #[track_caller]
    pub(crate) fn run(&self) -> Vec<u32> {
        let (report, out) = self.launch();
        report.result.unwrap();
        out
    }

    /// Checks the word of each thread of the grid.
    #[track_caller]
    pub(crate) fn gives(&self, value: impl Fn(u32) -> u32) {
        let expected = for_threads(self.blocks * self.threads, value);
        assert_eq!(self.run(), expected, "{}", self.body);
    }

    #[track_caller]
    pub(crate) fn faults(&self, kind: FaultKind, words: &[&str]) {
        let fault = self.launch().0.result.expect_err(&self.body);
        assert_eq!(fault.kind, kind, "{fault}");
        assert_has(&fault.message, words);
    }
}
