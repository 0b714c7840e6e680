//! What the readings say of the unknown numbers once the weights have adapted: a Laplace approximation.
//!
//! With G = JᵀJ split by weights w and numbers θ, the weights follow the numbers by R = −(G_ww + μ)⁻¹ G_wθ, and a
//! reading then moves by S = J_θ + J_w R. Only the readings' rows of S count as evidence: what the equations' rows
//! seem to say of θ is the network's own stiffness.

use crate::descent::{Descent, LEAST_DAMPING};
use crate::weighing::Agreement;
use approx::dense::{Cholesky, Mat, add_product, dot, eigen};
use approx::network::Block;
use estimate::linear::Linearised;
use rand::Rng;
use rand_distr::StandardNormal;

/// μ: a weight is expected within about ±3 of where it is.
const WEIGHT_PRECISION: f64 = 0.1;
/// A long table's leverage is averaged over about this many of its batches.
const SAMPLED_BATCHES: usize = 2;
/// An unknown with a smaller share than this in a direction that the readings cannot see has no part in it.
const STRAY: f64 = 0.05;

pub(crate) struct Posterior {
    precision: f64,
    of_weights: Cholesky,
    /// R, per unit of each number.
    pub response: Mat<f64>,
    /// For each table in the loss, its weighted residuals and their rows of S.
    pub tables: Vec<Linearised>,
    pub agreements: Vec<Agreement>,
    /// The sd of each number if the equations' rows counted as evidence too.
    pub least_sds: Vec<f64>,
}

impl Posterior {
    /// From a descent that is linearised, with the numbers free. The loss's first `tables` terms are readings.
    pub fn new(descent: &Descent, tables: usize) -> Option<Posterior> {
        let (free, size) = (descent.freedom.weights.len(), descent.gram.nrows() - 1);
        let factorise = |size: usize, precision: f64| {
            let mut matrix = descent.gram.submatrix(0, 0, size, size).to_owned();
            (0..size).for_each(|k| matrix[(k, k)] += precision);
            Cholesky::new(matrix)
        };
        let least = WEIGHT_PRECISION.max(10.0 * LEAST_DAMPING * descent.largest_curvature());
        let (precision, of_all) =
            (0..4).map(|k| least * 10f64.powi(k)).find_map(|mu| Some((mu, factorise(size, mu)?)))?;
        let of_weights = factorise(free, precision)?;
        let mut along = Mat::zeros(size, size - free);
        for (j, &unit) in descent.units.iter().enumerate().take(size - free).filter(|own| *own.1 != 0.0) {
            let followed = of_weights.solve(&descent.gram.col_as_slice(free + j)[..free]);
            (0..free).for_each(|k| along[(k, j)] = -followed[k] / unit);
            along[(free + j, j)] = 1.0 / unit;
        }
        let mut whitened = Mat::from_fn(size, size - free, |k, j| if k == free + j { descent.units[j] } else { 0.0 });
        of_all.whiten(whitened.as_mut());
        let (at, mut block) = (descent.at(), Block::default());
        let mut posterior = Posterior {
            precision,
            of_weights,
            response: along.subrows(0, free).to_owned(),
            tables: Vec::new(),
            agreements: Vec::new(),
            least_sds: whitened.col_iter().map(|column| column.norm_l2()).collect(),
        };
        for term in &descent.loss.terms[..tables] {
            let (mut table, mut scratch, mut leverages) = (Linearised::default(), term.scratch(), Vec::new());
            for (index, batch) in term.batches.iter().enumerate() {
                term.jacobian(&at, batch, &descent.slots, &mut scratch, &mut block, |rows| {
                    let mut reduced = Mat::zeros(size - free, rows.nrows());
                    add_product(reduced.as_mut(), 1.0, along.transpose(), rows.subcols(0, size).transpose());
                    table.residuals.extend(rows.col(size).iter());
                    (0..rows.nrows()).for_each(|row| table.jacobian.extend(reduced.col_as_slice(row)));
                    if index % term.batches.len().div_ceil(SAMPLED_BATCHES) == 0 {
                        // The factor is triangular, so the first entries are those of the weights alone.
                        let mut whitened = rows.subcols(0, size).transpose().to_owned();
                        of_all.whiten(whitened.as_mut());
                        leverages.extend(
                            whitened
                                .col_iter()
                                .map(|own| [own.squared_norm_l2(), own.subrows(0, free).squared_norm_l2()]),
                        );
                    }
                });
            }
            let mean = |of: fn(&[f64; 2]) -> f64| leverages.iter().map(of).sum::<f64>() / leverages.len() as f64;
            // A reading's share of the sum is 1 − h where the numbers absorb h, and (1 − h)² where the weights give way.
            let freedom = term.rows as f64 * mean(|h| (1.0 - h[0]).max(0.0) * (1.0 - h[1]).max(0.0));
            posterior.agreements.push(Agreement { sum: table.sum_of_squares(), freedom, pull: mean(|h| h[1]) });
            posterior.tables.push(table);
        }
        Some(posterior)
    }

    /// Changes of the free weights that the fit allows while the numbers stay, drawn at random.
    pub fn draws(&self, descent: &Descent, count: usize, random: &mut impl Rng) -> Vec<Vec<f64>> {
        let mut workspace = descent.loss.workspace();
        let draw = |_| {
            let mut normal = |count: usize| random.sample_iter(StandardNormal).take(count).collect::<Vec<f64>>();
            let noise: Vec<Vec<f64>> = descent.residuals.iter().map(|batch| normal(batch.len())).collect();
            let pulled = descent.loss.pull(&descent.at(), &mut workspace, |_| 1.0, |batch, k, _| noise[batch][k]).1;
            let free = descent.freedom.weights.iter().zip(normal(descent.freedom.weights.len()));
            self.of_weights.solve(&free.map(|(&k, own)| pulled[k] + self.precision.sqrt() * own).collect::<Vec<_>>())
        };
        (0..count).map(draw).collect()
    }

    /// Makes the tables blind to every combination of the numbers that, changed by their `sizes`, would move the
    /// readings by less than `floor`: such an effect cannot be told from the network's error. A size of 0 exempts.
    pub fn discount(&mut self, sizes: &[f64], floor: f64) {
        let chosen: Vec<usize> = (0..sizes.len()).filter(|&j| sizes[j] > 0.0).collect();
        let mut information = Mat::zeros(chosen.len(), chosen.len());
        for table in &self.tables {
            let scaled = Mat::from_fn(table.residuals.len(), chosen.len(), |i, k| {
                table.matrix()[(i, chosen[k])] * sizes[chosen[k]]
            });
            add_product(information.as_mut(), 1.0, scaled.transpose(), scaled.as_ref());
        }
        let Some((values, vectors)) = (!chosen.is_empty()).then(|| eigen(information.as_ref())).flatten() else {
            return;
        };
        let blind = vectors.subcols(0, values.iter().filter(|&&value| value < floor * floor).count());
        let involved = |k: usize| blind.row(k).norm_l2() >= STRAY;
        let mut directions: Vec<Vec<f64>> = Vec::new();
        for column in blind.col_iter() {
            let mut direction: Vec<f64> =
                (0..chosen.len()).map(|k| if involved(k) { column[k] } else { 0.0 }).collect();
            directions.iter().for_each(|earlier| remove(&mut direction, earlier));
            let length = dot(&direction, &direction).sqrt();
            directions.push(direction.iter().map(|entry| entry / length).collect());
        }
        let unseen =
            |k: usize| directions.iter().map(|direction| direction[k].powi(2)).sum::<f64>() > 1.0 - STRAY * STRAY;
        let rows = self.tables.iter_mut().flat_map(|table| table.jacobian.chunks_exact_mut(sizes.len()));
        for row in rows.filter(|_| !directions.is_empty()) {
            let mut scaled: Vec<f64> = chosen.iter().map(|&j| row[j] * sizes[j]).collect();
            directions.iter().for_each(|direction| remove(&mut scaled, direction));
            chosen.iter().enumerate().for_each(|(k, &j)| row[j] = if unseen(k) { 0.0 } else { scaled[k] / sizes[j] });
        }
    }
}

/// Takes from a vector its component along a unit vector.
fn remove(vector: &mut [f64], unit: &[f64]) {
    let along = dot(unit, vector);
    vector.iter_mut().zip(unit).for_each(|(entry, unit)| *entry -= along * unit);
}
