//! Orders the basic blocks of a function so that lanes which part meet again.
//!
//! A warp always runs its lanes that are earliest in the code. They meet the others at the first
//! chance if every branch goes forward, except those that repeat a loop, and if each loop is in one
//! piece. Compilers do not always lay code out so: they move cold blocks to the end, for example.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ops::Range;

use crate::decode::Instruction;
use crate::graph::{components, is_cyclic};
use crate::program::Action;

/// Loops that nest deeper keep the order of the text, which bounds the time taken here.
const MAX_LOOP_DEPTH: usize = 16;

/// A function in its final order. The targets of its branches are indices of its instructions.
pub(super) struct Code {
    pub(super) instructions: Vec<Instruction>,
    /// The instructions of each block.
    pub(super) blocks: Vec<Range<usize>>,
    pub(super) predecessors: Vec<Vec<usize>>,
}

pub(super) fn targets(action: &mut Action) -> &mut [u32] {
    match action {
        Action::Branch(target) => std::slice::from_mut(target),
        Action::BranchIndexed(targets) => targets,
        _ => &mut [],
    }
}

fn leaves(action: &Action) -> bool {
    use Action::*;
    matches!(action, Branch(_) | BranchIndexed(_) | Return | Exit | Trap)
}

fn falls_through(last: &Instruction) -> bool {
    last.guard.is_some() || !leaves(&last.action)
}

/// Appends `blocks`, which are sorted, to `order`. Edges to `header` are left out, which opens the
/// loop that it heads.
fn sort(
    blocks: &[usize],
    header: usize,
    edges: &[Vec<usize>],
    depth: usize,
    order: &mut Vec<usize>,
) {
    let index: HashMap<_, _> = blocks
        .iter()
        .zip(0..)
        .map(|(&block, nth)| (block, nth))
        .collect();
    let within = |block: &usize| index.get(block).copied().filter(|_| *block != header);
    let inner = |&block: &usize| Vec::from_iter(edges[block].iter().filter_map(within));
    let successors = Vec::from_iter(blocks.iter().map(inner));
    let mut parts = components(&successors);
    let mut part_of = vec![0; blocks.len()];
    for (part, members) in parts.iter_mut().enumerate() {
        members.sort_unstable();
        members.iter().for_each(|&member| part_of[member] = part);
    }
    // For each part, the edges into it that are not placed yet, and the block that one enters at.
    let (mut waiting, mut entries) = (vec![0; parts.len()], vec![usize::MAX; parts.len()]);
    for (from, successors) in successors.iter().enumerate() {
        for &to in successors
            .iter()
            .filter(|&&to| part_of[to] != part_of[from])
        {
            waiting[part_of[to]] += 1;
            entries[part_of[to]] = entries[part_of[to]].min(to);
        }
    }
    // Of the parts that may come next, the first in the text does.
    let mut ready = BinaryHeap::from([Reverse(index[&header])]);
    while let Some(Reverse(first)) = ready.pop() {
        let part = part_of[first];
        let members = Vec::from_iter(parts[part].iter().map(|&member| blocks[member]));
        match is_cyclic(&parts[part], &successors) && depth < MAX_LOOP_DEPTH {
            true => sort(&members, blocks[entries[part]], edges, depth + 1, order),
            false => order.extend(members),
        }
        for &to in parts[part].iter().flat_map(|&member| &successors[member]) {
            if part_of[to] != part {
                waiting[part_of[to]] -= 1;
                if waiting[part_of[to]] == 0 {
                    ready.push(Reverse(parts[part_of[to]][0]));
                }
            }
        }
    }
}

/// Returns the blocks that can run, in the order of the text.
fn reachable(edges: &[Vec<usize>]) -> Vec<usize> {
    let (mut is_reached, mut next) = (vec![false; edges.len()], vec![0]);
    while let Some(block) = next.pop() {
        if !std::mem::replace(&mut is_reached[block], true) {
            next.extend(&edges[block]);
        }
    }
    Vec::from_iter((0..edges.len()).filter(|&block| is_reached[block]))
}

/// `instructions` starts with one that has no label, and ends with one that does not fall through.
/// `labels` holds the index of the instruction at each label.
pub(super) fn arrange(mut instructions: Vec<Instruction>, labels: &[usize]) -> Code {
    let mut starts = vec![0, instructions.len()];
    for (index, instruction) in instructions.iter_mut().enumerate() {
        starts.extend(leaves(&instruction.action).then_some(index + 1));
        starts.extend(
            targets(&mut instruction.action)
                .iter()
                .map(|&to| labels[to as usize]),
        );
    }
    starts.sort_unstable();
    starts.dedup();

    // From here until the end, a branch's targets are blocks.
    let (mut blocks, mut edges) = (Vec::new(), Vec::new());
    let mut rest = instructions.into_iter();
    for (block, bounds) in starts.windows(2).enumerate() {
        let mut code = Vec::from_iter(rest.by_ref().take(bounds[1] - bounds[0]));
        let last = code.last_mut().expect("a block has an instruction");
        let mut successors = Vec::from_iter(falls_through(last).then_some(block + 1));
        for target in targets(&mut last.action) {
            *target = starts.partition_point(|&start| start < labels[*target as usize]) as u32;
            successors.push(*target as usize);
        }
        blocks.push(code);
        edges.push(successors);
    }
    let mut order = Vec::new();
    sort(&reachable(&edges), 0, &edges, 0, &mut order);

    let mut code = Code {
        instructions: Vec::new(),
        blocks: Vec::new(),
        predecessors: vec![Vec::new(); order.len()],
    };
    let mut position = vec![0; blocks.len()];
    for (nth, &block) in order.iter().enumerate() {
        let (start, next) = (code.instructions.len(), order.get(nth + 1).copied());
        let last = blocks[block].last().expect("a block has an instruction");
        let jump = (falls_through(last) && next != Some(block + 1)).then(|| Instruction {
            action: Action::Branch(block as u32 + 1),
            guard: None,
            operands: Default::default(),
            destinations: 0,
            site: last.site,
        });
        if matches!(last.action, Action::Branch(to) if next == Some(to as usize) && jump.is_none())
        {
            blocks[block].pop();
        }
        code.instructions
            .extend(blocks[block].drain(..).chain(jump));
        code.blocks.push(start..code.instructions.len());
        position[block] = nth;
    }
    for (nth, &block) in order.iter().enumerate() {
        (edges[block].iter()).for_each(|&to| code.predecessors[position[to]].push(nth));
    }
    for instruction in &mut code.instructions {
        for target in targets(&mut instruction.action) {
            *target = code.blocks[position[*target as usize]].start as u32;
        }
    }
    code
}
