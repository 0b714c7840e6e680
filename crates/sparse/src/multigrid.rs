//! A V-cycle of smoothed aggregation (Vaněk, Mandel and Brezina, Computing 56, 1996), as a preconditioner.
//!
//! Nodes are aggregated whole, so every level has the same fields, and each field's constants are interpolated
//! exactly. Restriction is smoothed with the transpose, which upwinds it under advection. Lumped states pass
//! untouched to the coarsest level. The smoother is Gauss-Seidel by nodes, forwards and then backwards, so the cycle
//! of a symmetric matrix is symmetric, and that of a transpose is the cycle's transpose.

use std::array::from_fn;
use std::sync::Arc;

use crate::fronts::NONE;
use crate::rows::{Rows, combine};
use crate::scale::Scaled;
use crate::{Analysis, Cells, Matrix, Pattern};

/// Coarsening ends at this many unknowns of nodes, which are factored as a dense matrix.
const COARSEST: usize = 400;
/// A link is strong at this share of the strongest at its two ends. Coarse stencils are wider, and take half of it.
const STRONG: f64 = 0.25;

#[derive(Debug)]
pub(crate) struct Multigrid {
    levels: Vec<Level>,
    coarsest: Matrix,
    /// These take the scaled matrix's rows and columns back to one scale for each field. Only then are constants
    /// the smooth vectors, and sums of rows the balances of larger volumes.
    unscale: [Vec<f64>; 2],
}

#[derive(Debug)]
struct Level {
    /// The matrix's, then its transpose's unless it is symmetric.
    sides: Vec<Side>,
    fields: usize,
    /// The inverse of each node's diagonal block, by rows.
    inverses: Vec<f64>,
}

#[derive(Debug)]
struct Side {
    matrix: Rows,
    prolongation: Rows,
}

impl Multigrid {
    /// `None` if the block of a node, or the coarsest matrix, is singular.
    pub fn new(analysis: &Analysis, scaled: &Scaled, symmetric: bool) -> Option<Multigrid> {
        let (Analysis { pattern, fixed, fields, .. }, mut nodes) = (analysis, analysis.nodes);
        let unscale = [&scaled.rows, &scaled.columns].map(|scales| unscale(analysis, scales));
        let mut matrix = Rows::build(fixed.len(), fixed.len(), |i, sum| {
            pattern.terms(i, &scaled.values).for_each(|(j, value)| sum.add(j, unscale[0][i] * value * unscale[1][j]));
        });
        let (mut levels, mut idle) = (Vec::new(), fixed.clone());
        while levels.is_empty() || nodes * fields > COARSEST.max(*fields) {
            let transpose = (!symmetric).then(|| matrix.transpose());
            let sides: Vec<Rows> = [matrix].into_iter().chain(transpose).collect();
            let links = strong_links(&sides, nodes, *fields, if levels.is_empty() { STRONG } else { 0.5 * STRONG });
            let coarsening = Coarsening::new(links, *fields, &idle);
            let inverses = invert_blocks(&sides, nodes, *fields)?;
            let sides = sides.into_iter().map(|matrix| Side { prolongation: coarsening.prolongation(&matrix), matrix });
            let level = Level { sides: sides.collect(), fields: *fields, inverses };
            let Side { matrix: fine, prolongation } = level.side(false);
            let restriction = level.side(true).prolongation.transpose();
            let product = restriction.times(&fine.times(prolongation));
            nodes = coarsening.count;
            idle = (0..product.count()).map(|i| restriction.row(i).next().is_none()).collect();
            matrix = Rows::build(idle.len(), idle.len(), |i, sum| {
                product.row(i).chain(idle[i].then_some((i, 1.0))).for_each(|(j, value)| sum.add(j, value));
            });
            levels.push(level);
        }
        Some(Multigrid { levels, coarsest: factor_dense(&matrix)?, unscale })
    }

    /// Approximates the scaled matrix's inverse, or its transpose's, on `W` residuals.
    pub fn apply<const W: usize>(&self, residual: &[[f64; W]], transposed: bool) -> Vec<[f64; W]> {
        let (before, after) = (&self.unscale[usize::from(transposed)], &self.unscale[usize::from(!transposed)]);
        let side = residual.iter().zip(before).map(|(row, scale)| row.map(|value| value * scale)).collect();
        let mut x = self.cycle(0, side, transposed);
        x.iter_mut().zip(after).for_each(|(row, scale)| *row = row.map(|value| value * scale));
        x
    }

    fn cycle<const W: usize>(&self, depth: usize, mut b: Vec<[f64; W]>, transposed: bool) -> Vec<[f64; W]> {
        let Some(level) = self.levels.get(depth) else {
            let solve = if transposed { Matrix::solve_transposed } else { Matrix::solve };
            solve(&self.coarsest, b.as_flattened_mut(), W);
            return b;
        };
        let Side { matrix, prolongation } = level.side(transposed);
        let restriction = &level.side(!transposed).prolongation;
        let (mut x, nodes) = (vec![[0.0; W]; b.len()], 0..level.inverses.len() / level.fields.pow(2));
        level.smooth(nodes.clone(), &b, &mut x, transposed);
        let mut coarse = vec![[0.0; W]; restriction.columns];
        for i in 0..b.len() {
            let product = combine(matrix.row(i), &x);
            for (j, weight) in restriction.row(i) {
                coarse[j] = from_fn(|c| coarse[j][c] + weight * (b[i][c] - product[c]));
            }
        }
        let coarse = self.cycle(depth + 1, coarse, transposed);
        for (i, row) in x.iter_mut().enumerate() {
            let step = combine(prolongation.row(i), &coarse);
            *row = from_fn(|c| row[c] + step[c]);
        }
        level.smooth(nodes.rev(), &b, &mut x, transposed);
        x
    }
}

impl Level {
    fn side(&self, transposed: bool) -> &Side {
        &self.sides[usize::from(transposed) % self.sides.len()]
    }

    fn smooth<const W: usize>(
        &self,
        nodes: impl Iterator<Item = usize>,
        b: &[[f64; W]],
        x: &mut [[f64; W]],
        transposed: bool,
    ) {
        let (matrix, f) = (&self.side(transposed).matrix, self.fields);
        let (mut residual, strides) = (vec![[0.0; W]; f], if transposed { [1, f] } else { [f, 1] });
        for node in nodes {
            for (p, row) in residual.iter_mut().enumerate() {
                let product = combine(matrix.row(node * f + p), x);
                *row = from_fn(|c| b[node * f + p][c] - product[c]);
            }
            for p in 0..f {
                let inverse = (0..f).map(|q| (q, self.inverses[node * f * f + p * strides[0] + q * strides[1]]));
                let step = combine(inverse, &residual);
                x[node * f + p] = from_fn(|c| x[node * f + p][c] + step[c]);
            }
        }
    }
}

/// The factors that replace each free unknown's scale by the geometric mean of its field's.
fn unscale(analysis: &Analysis, scales: &[f64]) -> Vec<f64> {
    let mut factors = vec![1.0; scales.len()];
    for field in 0..analysis.fields {
        let free = (0..analysis.nodes).map(|node| node * analysis.fields + field).filter(|&i| !analysis.fixed[i]);
        let mean = (free.clone().map(|i| scales[i].abs().ln()).sum::<f64>() / free.clone().count() as f64).exp();
        free.for_each(|i| factors[i] = mean / scales[i].abs());
    }
    factors
}

/// The strong links between nodes, with their strengths.
fn strong_links(sides: &[Rows], nodes: usize, fields: usize, share: f64) -> Rows {
    let all = Rows::build(nodes, nodes, |node, sum| {
        let terms = sides.iter().flat_map(|matrix| (node * fields..(node + 1) * fields).flat_map(|i| matrix.row(i)));
        let links = terms.map(|(j, value)| (j / fields, value.abs()));
        links.filter(|&(other, _)| other != node && other < nodes).for_each(|(other, size)| sum.add(other, size));
    });
    let most: Vec<f64> = (0..nodes).map(|i| all.row(i).map(|link| link.1).fold(0.0, f64::max).sqrt()).collect();
    Rows::build(nodes, nodes, |i, sum| {
        all.row(i).filter(|&(j, size)| size >= share * most[i] * most[j]).for_each(|(j, size)| sum.add(j, size));
    })
}

struct Coarsening<'a> {
    links: Rows,
    /// Each node's aggregate. A node with no strong link has none, and is left to the smoother.
    aggregates: Vec<u32>,
    count: usize,
    fields: usize,
    /// The unknowns whose rows and columns are the identity's.
    idle: &'a [bool],
}

impl<'a> Coarsening<'a> {
    fn new(links: Rows, fields: usize, idle: &'a [bool]) -> Coarsening<'a> {
        let (mut seeds, mut count) = (vec![NONE; links.count()], 0);
        for i in 0..seeds.len() {
            if seeds[i] == NONE && links.row(i).next().is_some() && links.row(i).all(|(j, _)| seeds[j] == NONE) {
                links.row(i).map(|link| link.0).chain([i]).for_each(|j| seeds[j] = count as u32);
                count += 1;
            }
        }
        let nearest = |i| links.row(i).filter(|link| seeds[link.0] != NONE).max_by(|a, b| a.1.total_cmp(&b.1));
        let aggregate =
            |i: usize| if seeds[i] == NONE { nearest(i).map_or(NONE, |link| seeds[link.0]) } else { seeds[i] };
        let aggregates = (0..seeds.len()).map(aggregate).collect();
        Coarsening { links, aggregates, count, fields, idle }
    }

    /// Piecewise constants after a damped Jacobi step on the strong links within each field.
    fn prolongation(&self, matrix: &Rows) -> Rows {
        let (f, fine, coarse) = (self.fields, self.aggregates.len() * self.fields, self.count * self.fields);
        let target = |i: usize| (self.aggregates[i / f] != NONE).then(|| self.aggregates[i / f] as usize * f + i % f);
        let mut linked = vec![usize::MAX; self.aggregates.len()];
        Rows::build(matrix.count(), coarse + matrix.count() - fine, |i, sum| {
            if self.idle[i] {
                return;
            } else if i >= fine {
                return sum.add(coarse + i - fine, 1.0);
            }
            self.links.row(i / f).for_each(|(node, _)| linked[node] = i);
            let terms = || matrix.row(i).filter(|&(j, _)| j < fine && j % f == i % f);
            let (diagonal, size, total) = terms().fold((0.0, 0.0, 0.0), |(diagonal, size, total), (j, value)| {
                (if j == i { value } else { diagonal }, size + value.abs(), total + value)
            });
            // 4/3 over Gershgorin's bound on the spectrum.
            let step = if diagonal != 0.0 { f64::copysign(4.0 / 3.0 / size, diagonal) } else { 0.0 };
            let mut own = 1.0 - (step * total).clamp(0.0, 2.0 / 3.0);
            for (j, value) in terms().filter(|&(j, _)| linked[j / f] == i || self.aggregates[i / f] == NONE) {
                if let Some(column) = target(j) {
                    sum.add(column, -step * value);
                    own += step * value;
                }
            }
            target(i).into_iter().for_each(|column| sum.add(column, own));
        })
    }
}

/// `None` if a node's block is singular.
fn invert_blocks(sides: &[Rows], nodes: usize, f: usize) -> Option<Vec<f64>> {
    let (mut inverses, mut block) = (Vec::with_capacity(nodes * f * f), vec![vec![0.0; 2 * f]; f]);
    for node in 0..nodes {
        for (p, row) in block.iter_mut().enumerate() {
            let (i, mut halves) = (node * f + p, [0.0; 2]);
            row.fill(0.0);
            row[f + p] = 1.0;
            for (j, value) in sides[0].row(i) {
                if j / f == node {
                    row[j % f] = value;
                } else if j % f == p && j < nodes * f {
                    halves[usize::from(j > i)] += value.abs();
                }
            }
            // Under strong advection a sweep stays bounded only if the diagonal outweighs the terms behind it.
            if sides.len() > 1 {
                row[p] = row[p].abs().max(halves[0]).max(halves[1]).copysign(row[p]);
            }
        }
        for p in 0..f {
            let best = (p..f).max_by(|&a, &b| block[a][p].abs().total_cmp(&block[b][p].abs()))?;
            block.swap(p, best);
            let inverse = Some(block[p][p].recip()).filter(|inverse| inverse.is_finite())?;
            block[p].iter_mut().for_each(|value| *value *= inverse);
            for q in (0..f).filter(|&q| q != p) {
                let factor = block[q][p];
                (0..2 * f).for_each(|c| block[q][c] -= factor * block[p][c]);
            }
        }
        inverses.extend(block.iter().flat_map(|row| &row[f..]));
    }
    Some(inverses)
}

fn factor_dense(rows: &Rows) -> Option<Matrix> {
    let n = rows.count();
    let pattern =
        Pattern { starts: (0..=n).map(|i| i * n).collect(), columns: (0..n * n).map(|at| (at % n) as u32).collect() };
    let cells = Cells { starts: &[0], nodes: &[], fields: 1, centres: &[], widths: &[] };
    let mut matrix = Matrix::new(Arc::new(Analysis::with_limit(pattern, &cells, &vec![false; n], f64::INFINITY)));
    (0..n).for_each(|i| rows.row(i).for_each(|(j, value)| matrix.values_mut()[i * n + j] = value));
    matrix.factor(&vec![1.0; n]).then_some(matrix)
}
