//! Shorthands for building formulas.

use formula::{Graph, Id};

/// Σ a·b.
pub fn dot(graph: &mut Graph, pairs: impl IntoIterator<Item = (Id, Id)>) -> Id {
    pairs.into_iter().fold(Id::ZERO, |sum, (a, b)| {
        let term = graph.multiply(a, b);
        graph.add(sum, term)
    })
}

/// `first` times each of the others in turn.
pub fn product(graph: &mut Graph, first: Id, others: impl IntoIterator<Item = Id>) -> Id {
    others.into_iter().fold(first, |product, factor| graph.multiply(product, factor))
}

/// [`Graph::rewrite`] for one formula.
pub fn rewritten(graph: &mut Graph, formula: Id, change: impl FnMut(&mut Graph, Id) -> Id) -> Id {
    let mut roots = [formula];
    graph.rewrite(&mut roots, change);
    roots[0]
}
