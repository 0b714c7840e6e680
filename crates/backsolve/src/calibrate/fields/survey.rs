//! Cheap maps of an unknown field: tables of it with a lower fidelity, in any units.
//!
//! A map is smoothed and standardised. The field then gains a line and a curve in the map's value, whose priors
//! the evidence chooses as it does the field's own. So an unrelated map is left out by itself.

use super::FIRST_DETAIL;
use crate::problem::{Kind, Known, Problem, Role, Series, Sought, Term, midpoints, widened};
use approx::shape::{Basis, Family, Shape, Span, smooth};

/// With fewer values a table is no map.
const LEAST_VALUES: usize = 8;
const RELATION_DETAIL: usize = 10;
/// A map has gaps if this share of its function's box is far from any of its values.
const LEAST_GAPS: f64 = 0.03;

impl Problem {
    /// The cheap maps of a function of coordinates.
    pub(crate) fn maps_of<'a>(&'a self, sought: &'a Sought) -> impl Iterator<Item = &'a Series> {
        let is_map = move |series: &&Series| {
            let has_column = |argument| self.map_column(sought, series, argument).is_some();
            series.role == Role::LowFidelity
                && series.quantity == sought.name()
                && series.values.len() >= LEAST_VALUES
                && series.varies()
                && (0..sought.declared.of.len()).all(has_column)
        };
        self.series.iter().filter(is_map)
    }

    fn map_column<'a>(&self, sought: &Sought, series: &'a Series, argument: usize) -> Option<&'a [f64]> {
        series.points.column(formula::Symbol::Coordinate(self.coordinate_range(sought, argument)?.0))
    }
}

/// Values with a mean of 0 and an sd of 1, and their skewness.
fn standardised(values: impl Iterator<Item = f64> + Clone) -> (Vec<f64>, f64) {
    let count = values.clone().count() as f64;
    let (mean, sd) = (values.clone().sum::<f64>() / count, crate::problem::spread(values.clone()));
    let scores: Vec<f64> = values.map(|value| (value - mean) / sd).collect();
    let skewness = scores.iter().map(|score| score.powi(3)).sum::<f64>() / count;
    (scores, skewness)
}

/// The terms that a map adds to its function.
pub fn terms(problem: &Problem, sought: &Sought, series: &Series, intervals: &[[f64; 2]]) -> Vec<Term> {
    let columns: Vec<&[f64]> =
        (0..intervals.len()).filter_map(|argument| problem.map_column(sought, series, argument)).collect();
    // A resistivity or the like spans decades, and is better taken by its logarithm.
    let [plain, logarithmic] =
        [f64::clone, |value: &f64| value.ln()].map(|scale| standardised(series.values.iter().map(scale)));
    let scores = if logarithmic.1.is_finite() && (series.log || logarithmic.1.abs() + 0.3 < plain.1.abs()) {
        logarithmic.0
    } else {
        plain.0
    };
    let (shape, coefficients) = smooth(intervals.to_vec(), &columns, &scores);
    let range = widened(fusion::extent(&coefficients));
    let relation = Term::new(
        Kind::Through(Known { shape, coefficients: coefficients.into() }),
        vec![range],
        vec![RELATION_DETAIL],
        None,
    );
    let detail = vec![FIRST_DETAIL[intervals.len() - 1]; intervals.len()];
    let filler =
        gaps(problem, intervals, &columns).map(|gaps| Term::new(Kind::Within(gaps), intervals.to_vec(), detail, None));
    [relation].into_iter().chain(filler).collect()
}

/// A spline that is 1 far from any point of a map and 0 among them, if the map has such gaps. What the map explains
/// elsewhere is unknown there.
fn gaps(problem: &Problem, intervals: &[[f64; 2]], columns: &[&[f64]]) -> Option<Known> {
    let cells = (0.6 * (columns[0].len() as f64).powf(1.0 / intervals.len() as f64)) as usize;
    let basis = Basis::new(Family::Spline, cells.clamp(4, 24) + 3);
    let shape = Shape { intervals: intervals.to_vec(), span: Span::Tensor(vec![basis; intervals.len()]) };
    // Each coefficient's share of the map's points, against its share of even points over the domain.
    let share = |columns: &[&[f64]]| {
        let (mut sums, count) = (vec![0.0; shape.size()], columns[0].len());
        shape.pull_back(&[0; 3][..columns.len()], columns, &vec![1.0 / count as f64; count], &mut sums);
        sums
    };
    let mut even = shape.columns(&midpoints(intervals.len(), 2 * basis.cells()));
    if let Some(mesh) = problem.equations.mesh.as_ref().filter(|mesh| mesh.dimension() == even.len()) {
        let is_inside =
            |row: usize| mesh.locate(std::array::from_fn(|axis| even.get(axis).map_or(0.0, |own| own[row]))).is_some();
        let rows: Vec<usize> = (0..even[0].len()).filter(|&row| is_inside(row)).collect();
        even = even.iter().map(|column| rows.iter().map(|&row| column[row]).collect()).collect();
    }
    let (found, expected) = (share(columns), share(&even.iter().map(Vec::as_slice).collect::<Vec<_>>()));
    let lacking: Vec<f64> =
        found.iter().zip(&expected).map(|(found, expected)| (1.0 - found / (0.3 * expected)).max(0.0)).collect();
    (estimate::linear::dot(&lacking, &expected) > LEAST_GAPS).then(|| Known { shape, coefficients: lacking.into() })
}
