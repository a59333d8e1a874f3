//! One rank's part in k-means: its share of the pixels, and going on when another rank is lost.

use stream_executor::{Communicator, Kernel, LaunchDims, ModuleSpec, ReduceOp, Result};

pub(crate) type Pixel = [u8; 3];

/// A run that has not settled by then is only moving a few pixels back and forth.
const MAX_STEPS: i32 = 100;

/// All that the ranks must agree on. Sums of integers are exact, so it does not depend on their number.
pub(crate) struct Model {
    step: i32,
    pub(crate) centres: Vec<[i32; 3]>,
    /// How many pixels each centre has.
    pub(crate) counts: Vec<u64>,
}

impl Model {
    /// Starts from pixels that are spread evenly over the picture.
    pub(crate) fn new(pixels: &[Pixel], colours: usize) -> Self {
        let sample =
            |colour: usize| pixels[(2 * colour + 1) * pixels.len() / (2 * colours)].map(i32::from);
        Self {
            step: 0,
            centres: (0..colours).map(sample).collect(),
            counts: vec![0; colours],
        }
    }

    /// Moves each centre to the mean of its pixels, and gives how many have moved.
    fn update(&mut self, sums: &[u64]) -> usize {
        let mut moved = 0;
        for (colour, &[red, green, blue, count]) in sums.as_chunks().0.iter().enumerate() {
            if count > 0 {
                let mean = [red, green, blue].map(|sum| ((sum + count / 2) / count) as i32);
                moved += usize::from(std::mem::replace(&mut self.centres[colour], mean) != mean);
            }
            self.counts[colour] = count;
        }
        self.step += 1;
        moved
    }
}

/// Fits `model` together with the other ranks, and says whether this one has ended as rank 0. If it
/// `is_doomed`, it gives up its device after the first step.
pub(crate) async fn fit(
    mut rank: Communicator,
    pixels: &[Pixel],
    model: &mut Model,
    is_doomed: bool,
) -> Result<bool> {
    let module = rank
        .device()
        .load(ModuleSpec::cuda(include_str!("assign.cu")))
        .await?;
    let assign = module.kernel("assign").await?;
    loop {
        let error = match iterate(&rank, (&assign, pixels), model, is_doomed).await {
            Ok(()) => return Ok(rank.rank() == 0),
            Err(error) if error.rank().is_some_and(|culprit| culprit != rank.rank()) => error,
            Err(error) => return Err(error),
        };
        rank = rank.shrink().await?;
        if rank.rank() == 0 {
            println!("{} ranks go on after this: {error}", rank.size());
        }
    }
}

async fn iterate(
    rank: &Communicator,
    (assign, pixels): (&Kernel, &[Pixel]),
    model: &mut Model,
    is_doomed: bool,
) -> Result<()> {
    let (stream, colours) = (rank.device().stream(), model.centres.len());
    // After a failure, some ranks may be a step ahead of others. All go on from where rank 0 is.
    let state = stream
        .alloc_from([&[model.step], model.centres.as_flattened()].concat())
        .await?;
    rank.broadcast(&stream, &state, &state, 0)?;
    let agreed = stream.download(&state)?.await?;
    (model.step, model.centres) = (agreed[0], agreed[1..].as_chunks().0.to_vec());

    let [start, end] = [0, 1].map(|next| (rank.rank() + next) * pixels.len() / rank.size());
    let share = stream
        .alloc_from(pixels[start..end].as_flattened().to_vec())
        .await?;
    let (centres, sums) = (state.slice(1..)?, stream.alloc::<u64>(4 * colours).await?);
    loop {
        stream.upload(&centres, model.centres.as_flattened().to_vec())?;
        stream.fill(&sums, 0)?;
        let arguments = (
            (end - start) as u32,
            &share,
            colours as i32,
            &centres,
            &sums,
        );
        // SAFETY: the buffers have 3 bytes for each pixel, and 3 and 4 numbers for each of up to 64 colours.
        unsafe { stream.launch(assign, LaunchDims::for_len(end - start), arguments) }?;
        rank.all_reduce(&stream, &sums, &sums, ReduceOp::Sum)?;
        let moved = model.update(&stream.download(&sums)?.await?);
        if is_doomed {
            rank.device().abandon("--lose asks for it");
        }
        if rank.rank() == 0 {
            println!(
                "step {}: {moved} of {colours} colours have moved",
                model.step
            );
        }
        if moved == 0 || model.step >= MAX_STEPS {
            return rank.barrier(&stream)?.await;
        }
    }
}
