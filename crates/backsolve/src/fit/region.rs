//! Where the data lie, so that a prediction elsewhere can be called an extrapolation.

use fusion::{Points, Samples, extent};
use rayon::prelude::*;
use report::significant;
use serde::{Deserialize, Serialize};

use crate::Table;

/// Scattered rows stop a little short of the box that they sample.
const MARGIN: f64 = 0.05;
/// The rows of each level that stand for it.
const LANDMARKS: usize = 300;
/// A point is in a hole if it is this many times farther from the rows than any of them is from the rest.
const REMOTE: f64 = 2.0;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Region {
    /// The least and greatest of each input.
    pub ranges: Vec<[f64; 2]>,
    /// Some of the rows, in the unit box.
    landmarks: Vec<Vec<f64>>,
    /// The longest distance from a landmark to its nearest neighbour.
    spacing: f64,
}

/// At most so many rows, spread evenly through the table.
pub(super) fn thinned(samples: &Samples, most: usize) -> Samples {
    samples.select(&(0..samples.rows()).step_by(samples.rows().div_ceil(most).max(1)).collect::<Vec<_>>())
}

impl Region {
    pub fn new(levels: &[&Samples]) -> Region {
        let range = |input: usize| extent(levels.iter().flat_map(|level| &level.points[input]));
        let mut region =
            Region { ranges: (0..levels[0].points.len()).map(range).collect(), landmarks: Vec::new(), spacing: 0.0 };
        for level in levels.iter().map(|level| thinned(level, LANDMARKS)) {
            let rows: Vec<_> = (0..level.rows()).map(|row| region.in_unit_box(&level.points, row)).collect();
            region.landmarks.extend(rows);
        }
        region.landmarks.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
        region.landmarks.dedup();
        let to_others =
            |point: &Vec<f64>| region.distances(point).filter(|&distance| distance > 0.0).fold(1.0, f64::min);
        region.spacing = region.landmarks.iter().map(to_others).fold(0.0, f64::max);
        region
    }

    pub fn varies(&self, input: usize) -> bool {
        self.ranges[input][0] < self.ranges[input][1]
    }

    fn in_unit_box(&self, points: &Points, row: usize) -> Vec<f64> {
        let share = |input: usize| {
            (points[input][row] - self.ranges[input][0]) / (self.ranges[input][1] - self.ranges[input][0])
        };
        (0..points.len()).filter(|&input| self.varies(input)).map(share).collect()
    }

    /// The root mean square gap over the inputs to each landmark, which within the box is at most 1.
    fn distances(&self, point: &[f64]) -> impl Iterator<Item = f64> {
        let squares = move |other: &Vec<f64>| other.iter().zip(point).map(|(a, b)| (a - b).powi(2)).sum::<f64>();
        self.landmarks.iter().map(move |other| (squares(other) / point.len() as f64).sqrt())
    }

    /// Says which of `points`, the `rows` of `table`, lie outside the data.
    pub fn warnings(&self, inputs: &[String], points: &Points, table: &Table, rows: &[usize]) -> Vec<String> {
        let is_beyond = |input: usize, point: usize| {
            let [least, most] = self.ranges[input];
            !(least - MARGIN * (most - least)..=most + MARGIN * (most - least)).contains(&points[input][point])
        };
        let warning = |found: Vec<usize>, place: String| {
            let (file, count, line) = (table.name(), found.len(), table.line(rows[*found.first()?]));
            Some(format!(
                "{file}: {count} of {} points, the first on line {line}, lie {place}; those predictions are extrapolations.",
                rows.len()
            ))
        };
        let of_input = |input: usize| {
            let [least, most] = self.ranges[input].map(|end| significant(end, 4));
            let found = (0..rows.len()).filter(|&point| is_beyond(input, point)).collect();
            warning(found, format!("outside the data, where `{}` runs from {least} to {most}", inputs[input]))
        };
        let is_remote = |&point: &usize| {
            let is_inside = (0..inputs.len()).all(|input| !is_beyond(input, point));
            is_inside
                && self.distances(&self.in_unit_box(points, point)).all(|distance| distance > REMOTE * self.spacing)
        };
        let remote = warning(
            (0..rows.len()).into_par_iter().filter(is_remote).collect(),
            "far from every row of the data".into(),
        );
        (0..inputs.len()).filter_map(of_input).chain(remote).collect()
    }
}
