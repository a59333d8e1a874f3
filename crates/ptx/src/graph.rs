//! Finds the cycles of a graph, for the loops of a function and for recursion.

/// Returns the strongly connected components. Each comes before those that lead to it.
pub(crate) fn components(successors: &[Vec<usize>]) -> Vec<Vec<usize>> {
    const UNSEEN: usize = usize::MAX;
    const DONE: usize = usize::MAX - 1;
    // This is Tarjan's algorithm with a stack of its own, since the input decides its depth. A node
    // is numbered by its position in `open`.
    let mut low = vec![UNSEEN; successors.len()];
    let (mut open, mut path, mut found) = (Vec::new(), Vec::new(), Vec::new());
    for root in 0..successors.len() {
        let mut entering = Some(root).filter(|&root| low[root] == UNSEEN);
        loop {
            if let Some(node) = entering.take() {
                low[node] = open.len();
                path.push((node, open.len(), 0));
                open.push(node);
            }
            let Some((node, position, edge)) = path.last_mut() else {
                break;
            };
            match successors[*node].get(*edge) {
                Some(&next) if low[next] == UNSEEN => entering = Some(next),
                Some(&next) => {
                    low[*node] = low[*node].min(low[next]);
                    *edge += 1;
                }
                None => {
                    if low[*node] == *position {
                        let component = open.split_off(*position);
                        component.iter().for_each(|&member| low[member] = DONE);
                        found.push(component);
                    }
                    path.pop();
                }
            }
        }
    }
    found
}

/// Whether `component` has a cycle.
pub(crate) fn is_cyclic(component: &[usize], successors: &[Vec<usize>]) -> bool {
    component.len() > 1 || successors[component[0]].contains(&component[0])
}
