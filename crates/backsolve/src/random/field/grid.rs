//! A random field at the points where the result describes it and `sample` prints it.

use super::surrogate::product;
use crate::problem::{Problem, Sought, even_points};
use crate::random::figures::{Distribution, Figure};
use approx::dense::Mat;
use report::significant;
use serde::{Deserialize, Serialize};

/// The intervals along each argument, by the number of arguments.
const INTERVALS: [usize; 3] = [20, 6, 3];

/// The law of a random field.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RandomField {
    /// Whether its covariance is the same everywhere: that of the logarithm, where the range has a bound.
    pub stationary: bool,
    /// The correlation length along each argument, of the nearest stationary covariance.
    pub lengths: Vec<Figure>,
    /// The points of an even grid, each with a value for every argument.
    pub points: Vec<Vec<f64>>,
    /// The law at each point.
    pub laws: Vec<Distribution>,
    /// The correlation between each point and each.
    pub correlations: Vec<Vec<f64>>,
}

pub struct FieldGrid<'a> {
    pub sought: &'a Sought,
    /// A column for each argument.
    pub columns: Vec<Vec<f64>>,
}

impl<'a> FieldGrid<'a> {
    /// The grid of each random field.
    pub fn all(problem: &'a Problem) -> Vec<FieldGrid<'a>> {
        let grid = |sought: &'a Sought| {
            let (shape, arguments) = (&sought.representation.shape, sought.declared.of.len());
            FieldGrid { sought, columns: shape.columns(&even_points(arguments, INTERVALS[arguments - 1])) }
        };
        problem.scope.sought.iter().filter(|sought| sought.declared.random).map(grid).collect()
    }

    /// A heading for each point, such as `K[x=0.5 y=0]`.
    pub fn headings(&self) -> impl Iterator<Item = String> {
        (0..self.columns[0].len()).map(|point| {
            let of = self.sought.declared.of.iter().zip(&self.columns);
            let place: Vec<String> =
                of.map(|(of, column)| format!("{}={}", of.name, significant(column[point], 6))).collect();
            format!("{}[{}]", self.sought.name(), place.join(" "))
        })
    }

    /// For each point, the field there at each draw of the unknowns.
    pub fn values(&self, draws: &[Vec<f64>]) -> Vec<Vec<f64>> {
        let (own, link) = (&self.sought.coefficients, self.sought.link());
        let coefficients = Mat::from_fn(draws.len(), own.len(), |draw, k| draws[draw][own.start + k]);
        let sums = product(coefficients.as_ref(), self.sought.representation.shape.matrix(&self.columns).transpose());
        sums.col_iter().map(|column| column.iter().map(|&sum| link.value(sum)).collect()).collect()
    }
}
