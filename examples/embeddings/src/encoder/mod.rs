//! The model on its devices, ready to run batches.

mod forward;
mod gemm;
mod shard;

use std::sync::Arc;

use futures::future::try_join_all;
use stream_executor::{
    Communicator, Device, Graph, Module, PlatformKind, ReduceOp, Result, Stream,
};
use tokio::sync::{Mutex, OwnedMutexGuard};

use self::forward::Activations;
pub(crate) use self::forward::spec;
use self::shard::Shard;
use crate::model::Model;

/// The batches that have graphs. In a larger one, the device's work hides the cost of the launches.
const GRAPH_SENTENCES: [usize; 4] = [1, 2, 4, 8];
const GRAPH_LENGTHS: [usize; 4] = [16, 32, 64, 128];
const MAX_GRAPH_TOKENS: usize = 512;

/// The size of a batch, once each sentence has been padded to one length.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub(crate) sentences: usize,
    pub(crate) length: usize,
}

impl Shape {
    pub(crate) fn tokens(self) -> usize {
        self.sentences * self.length
    }
}

/// The sizes of batches.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// The most tokens in a sentence.
    pub(crate) length: usize,
    /// The most tokens in a batch, padding included.
    pub(crate) tokens: usize,
    /// How many tokens of padding cost next to nothing.
    pub(crate) free_padding: usize,
    /// How many batches a replica has at once.
    pub(crate) in_flight: usize,
}

/// The whole model, on one device or split over several.
pub(crate) struct Replica {
    shards: Vec<Shard>,
    /// One for each shard, or none if there is only one.
    ranks: Vec<Communicator>,
    workspaces: Vec<Arc<Mutex<Workspace>>>,
    limits: Limits,
}

/// All that one batch has to itself.
pub(crate) struct Workspace {
    /// One for each shard.
    activations: Vec<Activations>,
    /// The smallest comes first.
    graphs: Vec<(Shape, Graph)>,
}

impl Replica {
    /// `limits` must be within the model's positions, and let an `i32` count each activation.
    pub(crate) async fn load(
        model: &Model,
        on: &[(Device, Module)],
        limits: Limits,
    ) -> Result<Self> {
        let shards = (on.iter().enumerate())
            .map(|(rank, (device, module))| Shard::load(model, (device, module), (rank, on.len())));
        let shards = try_join_all(shards).await?;
        let ranks = match on {
            [_] => Vec::new(),
            _ => Communicator::local(&Vec::from_iter(on.iter().map(|it| it.0.clone()))).await?,
        };
        let mut replica = Self {
            shards,
            ranks,
            workspaces: Vec::new(),
            limits,
        };
        for index in 0..limits.in_flight {
            let activations = (replica.shards.iter())
                .map(|it| Activations::new(it, limits.tokens, limits.length));
            let mut workspace = Workspace {
                activations: try_join_all(activations).await?,
                graphs: Vec::new(),
            };
            if index == 0 && on[0].0.kind() == PlatformKind::Cuda {
                replica.warm_up(&workspace).await?;
            }
            // A collective cannot be a node of a graph.
            if let [whole] = &replica.shards[..] {
                workspace.graphs = record(whole, &workspace.activations[0], limits).await?;
            }
            replica.workspaces.push(Arc::new(Mutex::new(workspace)));
        }
        Ok(replica)
    }

    /// Runs the smallest batch and the largest. cuBLAS and NCCL load and allocate in their first calls, which is
    /// slow and may fail.
    async fn warm_up(&self, workspace: &Workspace) -> Result<()> {
        let (stream, Limits { length, tokens, .. }) = (self.shards[0].device.stream(), self.limits);
        let longest = vec![0; length];
        for batch in [vec![&longest[..1]], vec![&longest[..]; tokens / length]] {
            self.embed(&stream, workspace, &batch).await?;
        }
        Ok(())
    }

    pub(crate) fn is_split(&self) -> bool {
        self.shards.len() > 1
    }

    /// Takes the room for a batch, if it has any.
    pub(crate) fn workspace(&self) -> Option<OwnedMutexGuard<Workspace>> {
        (self.workspaces.iter()).find_map(|it| it.clone().try_lock_owned().ok())
    }

    /// Returns the embeddings of `sentences`, end to end, and the shape that they were padded to. `stream` is
    /// on the first shard's device.
    ///
    /// The sentences are from the model's tokenizer, and within the limits.
    pub(crate) async fn embed(
        &self,
        stream: &Stream,
        workspace: &Workspace,
        sentences: &[&[u32]],
    ) -> Result<(Vec<f32>, Shape)> {
        let needed = Shape {
            sentences: sentences.len(),
            length: sentences.iter().map(|it| it.len()).max().unwrap_or(1),
        };
        let graph = workspace.graphs.iter().find(|(shape, _)| {
            let fits = shape.sentences >= needed.sentences && shape.length >= needed.length;
            fits && shape.tokens() - needed.tokens() <= self.limits.free_padding
        });
        let shape = graph.map_or(needed, |(shape, _)| *shape);
        let input = self.input(sentences, shape);

        let mut ends = Vec::new();
        for (rank, (shard, on)) in self.shards.iter().zip(&workspace.activations).enumerate() {
            let mut own = if rank == 0 {
                stream.clone()
            } else {
                shard.device.stream()
            };
            own.upload(&on.input(shape)?, input.clone())?;
            let add_ranks = |stream: &mut Stream, y: &_| match self.ranks.get(rank) {
                Some(rank) => rank.all_reduce(stream, y, y, ReduceOp::Sum).map(drop),
                None => Ok(()),
            };
            match graph {
                Some((_, graph)) => drop(own.replay(graph)?),
                // SAFETY: `input` has checked the lengths and the tokens, and `load` was given sound limits.
                None => unsafe { shard.forward(&mut own, (on, shape), add_ranks)? },
            }
            ends.extend((rank > 0).then(|| own.synchronize()));
        }
        let output = workspace.activations[0].output(&self.shards[0], sentences.len())?;
        let (embeddings, _) =
            futures::future::try_join(stream.download(&output)?, try_join_all(ends)).await?;
        Ok((embeddings, shape))
    }

    /// Lays out a pass's input. Padding is token 0, and a sentence that is only padding has a length of 1.
    fn input(&self, sentences: &[&[u32]], shape: Shape) -> Arc<[i32]> {
        let words = self.shards[0].config.words;
        assert!(shape.length <= self.limits.length && shape.tokens() <= self.limits.tokens);
        let mut input = vec![0; shape.sentences + shape.tokens()];
        let (lengths, tokens) = input.split_at_mut(shape.sentences);
        lengths.fill(1);
        for (index, sentence) in sentences.iter().enumerate() {
            assert!(!sentence.is_empty() && sentence.iter().all(|&token| (token as usize) < words));
            lengths[index] = sentence.len() as i32;
            for (position, &token) in sentence.iter().enumerate() {
                tokens[position * shape.sentences + index] = token as i32;
            }
        }
        input.into()
    }
}

async fn record(whole: &Shard, on: &Activations, limits: Limits) -> Result<Vec<(Shape, Graph)>> {
    let all =
        GRAPH_SENTENCES.map(|sentences| GRAPH_LENGTHS.map(|length| Shape { sentences, length }));
    let mut shapes = all.concat();
    shapes.retain(|it| {
        it.length <= limits.length && it.tokens() <= limits.tokens.min(MAX_GRAPH_TOKENS)
    });
    shapes.sort_by_key(|shape| shape.tokens());
    let mut graphs = Vec::new();
    for shape in shapes {
        let mut builder = whole.device.graph();
        builder.label(format!("encoder {}x{}", shape.sentences, shape.length));
        // SAFETY: only `embed` replays the graph, behind an upload of input that it has checked.
        unsafe { whole.forward(&mut builder, (on, shape), |_, _| Ok(()))? };
        graphs.push((shape, builder.build().await?));
    }
    Ok(graphs)
}
