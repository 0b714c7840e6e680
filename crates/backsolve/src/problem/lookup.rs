//! A table of known values, as a function that formulas call.
//!
//! Rows that share their first argument form a table of the remaining ones. That one structure
//! serves a series, a schedule for each experiment, and a grid.

use formula::{Break, Function};

/// How the last argument is interpolated. Earlier ones are linear.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interpolation {
    Linear,
    Step,
    /// A cubic with continuous slope that never overshoots the rows (Fritsch and Butland, 1984).
    Smooth,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outside {
    Hold,
    Zero,
    Linear,
}

#[derive(Debug, Default)]
struct Branch {
    knots: Vec<f64>,
    /// For the last argument, the value at each knot and, if smooth, the slope.
    values: Vec<f64>,
    slopes: Vec<f64>,
    /// For earlier arguments, the table at each knot.
    branches: Vec<Branch>,
}

#[derive(Debug)]
pub struct Lookup {
    root: Branch,
    interpolation: Interpolation,
    outside: Option<Outside>,
    /// How far past an end, as a share of the span, still counts as inside.
    slack: f64,
    breaks: Vec<Vec<Break>>,
    /// The span of the last argument over which every branch has a value.
    pub covered: [f64; 2],
}

impl Lookup {
    /// Each row holds the arguments and then the value. Rows with equal arguments keep their order,
    /// and make a jump. There must be at least one.
    pub fn new(mut rows: Vec<Vec<f64>>, interpolation: Interpolation, outside: Option<Outside>, slack: f64) -> Lookup {
        let count = rows[0].len() - 1;
        rows.sort_by(|a, b| a[..count].partial_cmp(&b[..count]).unwrap_or(std::cmp::Ordering::Equal));
        let covered = [f64::NEG_INFINITY, f64::INFINITY];
        let mut lookup =
            Lookup { root: Branch::default(), interpolation, outside, slack, breaks: vec![Vec::new(); count], covered };
        lookup.root = lookup.branch(&rows, 0);
        for breaks in &mut lookup.breaks {
            breaks.sort_by(|a, b| a.at.total_cmp(&b.at).then(b.jump.cmp(&a.jump)));
            breaks.dedup_by_key(|known| known.at);
        }
        lookup
    }

    fn branch(&mut self, rows: &[Vec<f64>], depth: usize) -> Branch {
        if depth + 2 < rows[0].len() {
            let groups: Vec<&[Vec<f64>]> = rows.chunk_by(|a, b| a[depth] == b[depth]).collect();
            let knots: Vec<f64> = groups.iter().map(|group| group[0][depth]).collect();
            self.breaks[depth].extend(knots.iter().map(|&at| Break { at, jump: false }));
            return Branch {
                branches: groups.iter().map(|group| self.branch(group, depth + 1)).collect(),
                knots,
                ..Branch::default()
            };
        }
        let (knots, values): (Vec<f64>, Vec<f64>) = rows.iter().map(|row| (row[depth], row[depth + 1])).unzip();
        let (last, step) = (knots.len() - 1, self.interpolation == Interpolation::Step);
        let secant = |k: usize| (values[k + 1] - values[k]) / (knots[k + 1] - knots[k]);
        for k in 0..=last {
            let end = k == 0 || k == last;
            let jump = (k > 0 && (step || knots[k] == knots[k - 1]) && values[k] != values[k - 1])
                || (end && self.outside == Some(Outside::Zero));
            // A smooth table is marked at its peaks and troughs, so that no step leaps over a short event.
            let turns = !end && !step && secant(k) * secant(k - 1) <= 0.0 && secant(k) != secant(k - 1);
            if jump || end || turns || (self.interpolation == Interpolation::Linear && secant(k) != secant(k - 1)) {
                self.breaks[depth].push(Break { at: knots[k], jump });
            }
        }
        if self.outside.is_none() {
            self.covered =
                [self.covered[0].max(knots[0]), if step { self.covered[1] } else { self.covered[1].min(knots[last]) }];
        }
        let slope = |k: usize| {
            let side = |cell: Option<usize>| {
                cell.filter(|&cell| cell < last && knots[cell + 1] > knots[cell])
                    .map(|cell| (knots[cell + 1] - knots[cell], secant(cell)))
            };
            match (side(k.checked_sub(1)), side(Some(k))) {
                (Some((left, a)), Some((right, b))) if a * b > 0.0 => {
                    3.0 * (left + right) / ((2.0 * right + left) / a + (right + 2.0 * left) / b)
                }
                (Some((_, only)), None) | (None, Some((_, only))) => only,
                _ => 0.0,
            }
        };
        let slopes =
            if self.interpolation == Interpolation::Smooth { (0..=last).map(slope).collect() } else { Vec::new() };
        Branch { knots, values, slopes, branches: Vec::new() }
    }

    fn value(&self, branch: &Branch, orders: &[u8], arguments: &[&[f64]], point: usize) -> f64 {
        let (x, order, knots) = (arguments[0][point], orders[0], &branch.knots);
        let (last, is_leaf) = (knots.len() - 1, branch.branches.is_empty());
        let at_knot = |k: usize| {
            if is_leaf {
                branch.values[k]
            } else {
                self.value(&branch.branches[k], &orders[1..], &arguments[1..], point)
            }
        };
        let constant = |k: usize| if order == 0 { at_knot(k) } else { 0.0 };
        let cell = knots.partition_point(|&knot| knot <= x).saturating_sub(1);
        let step = is_leaf && self.interpolation == Interpolation::Step;
        if !(knots[0]..=knots[last]).contains(&x) {
            let slack = self.slack * (knots[last] - knots[0]);
            let near = x >= knots[0] - slack && (step || x <= knots[last] + slack);
            match self.outside {
                Some(Outside::Zero) => return 0.0,
                Some(Outside::Hold) => return constant(cell),
                None if !near => return f64::NAN,
                _ => {}
            }
        }
        let left = cell.min(last.saturating_sub(1));
        if step || last == 0 || knots[left] == knots[left + 1] || (order == 0 && x == knots[cell]) {
            return constant(cell);
        }
        let length = knots[left + 1] - knots[left];
        let (s, start) = ((x - knots[left]) / length, at_knot(left));
        let rise = at_knot(left + 1) - start;
        let cubic = match branch.slopes.get(left..left + 2).filter(|_| (0.0..=1.0).contains(&s)) {
            Some(&[a, b]) => [start, a * length, 3.0 * rise - (2.0 * a + b) * length, (a + b) * length - 2.0 * rise],
            _ => [start, rise, 0.0, 0.0],
        };
        let falling = |power: usize| (power + 1 - usize::from(order)..=power).product::<usize>() as f64;
        (usize::from(order)..4).rev().fold(0.0, |sum, power| sum * s + falling(power) * cubic[power])
            / length.powi(order.into())
    }
}

impl Function for Lookup {
    fn evaluate(&self, orders: &[u8], arguments: &[&[f64]], _: &[f64], values: &mut [f64]) {
        values
            .iter_mut()
            .enumerate()
            .for_each(|(point, value)| *value = self.value(&self.root, orders, arguments, point));
    }

    fn vanishes(&self, orders: &[u8]) -> bool {
        let degree = match self.interpolation {
            Interpolation::Step => 0,
            Interpolation::Linear => 1,
            Interpolation::Smooth => 3,
        };
        orders.iter().rev().enumerate().any(|(from_last, &order)| order > if from_last == 0 { degree } else { 1 })
    }

    fn breaks(&self, argument: usize) -> &[Break] {
        &self.breaks[argument]
    }
}
