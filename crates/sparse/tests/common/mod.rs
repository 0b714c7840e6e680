//! Seeded meshes and matrices, for the tests and the benchmark.

use std::array::from_fn;

use backsolve_sparse::{Cells, Pattern};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Which nodes of a box's cell are coupled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Element {
    /// Those on one grid line, as under Gauss-Lobatto collocation.
    Lines,
    Full,
    /// Those in one of the cell's triangles or tetrahedra. The mesh is also warped, so that no cut is flat.
    Simplices,
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Cells along each axis, with 0 for an absent one.
    pub cells: [usize; 3],
    pub degree: usize,
    pub element: Element,
    pub fields: usize,
    pub lumped: usize,
    pub periodic: bool,
    pub dirichlet: bool,
}

pub fn shape(cells: [usize; 3], degree: usize, element: Element) -> Shape {
    Shape { cells, degree, element, fields: 1, lumped: 0, periodic: false, dirichlet: true }
}

pub struct Mesh {
    pub shape: Shape,
    pub pattern: Pattern,
    pub fixed: Vec<bool>,
    /// Each node's place in the unit cube.
    pub points: Vec<[f64; 3]>,
    starts: Vec<usize>,
    nodes: Vec<u32>,
    centres: Vec<[f32; 3]>,
    widths: Vec<[f32; 3]>,
}

fn lattice(counts: [usize; 3]) -> impl Iterator<Item = [usize; 3]> {
    (0..counts.iter().product())
        .map(move |i: usize| [i % counts[0], i / counts[0] % counts[1], i / counts[0] / counts[1]])
}

impl Mesh {
    pub fn new(shape: Shape) -> Mesh {
        let Shape { cells, degree, element, fields, lumped, periodic, dirichlet } = shape;
        let counts: [usize; 3] = from_fn(|a| cells[a] * degree + usize::from(!(periodic && a == 0)));
        let (mut starts, mut nodes, mut centres) = (vec![0], Vec::new(), Vec::new());
        let mut neighbours = vec![Vec::new(); counts.iter().product()];
        let orders = match (element, cells[2]) {
            (Element::Simplices, 0) => vec![[0, 1, 2], [1, 0, 2]],
            (Element::Simplices, _) => vec![[0, 1, 2], [1, 0, 2], [0, 2, 1], [1, 2, 0], [2, 0, 1], [2, 1, 0]],
            _ => vec![[0; 3]],
        };
        for (cell, order) in lattice(cells.map(|n| n.max(1))).flat_map(|c| orders.iter().map(move |o| (c, o))) {
            let inside = |at: &[usize; 3]| at[order[0]] >= at[order[1]] && at[order[1]] >= at[order[2]];
            let local: Vec<_> = lattice(cells.map(|n| n.min(1) * degree + 1)).filter(inside).collect();
            let node =
                |at: &[usize; 3]| (0..3).rev().fold(0, |n, a| n * counts[a] + (cell[a] * degree + at[a]) % counts[a]);
            for at in &local {
                let coupled =
                    |to: &&[usize; 3]| element != Element::Lines || (0..3).filter(|&a| at[a] != to[a]).count() < 2;
                neighbours[node(at)].extend(local.iter().filter(coupled).map(|to| node(to) as u32));
                nodes.push(node(at) as u32);
            }
            starts.push(nodes.len());
            let mean = |a: usize| local.iter().map(|at| at[a] as f32).sum::<f32>() / (local.len() * degree) as f32;
            let x: [f32; 3] = from_fn(|a| cell[a] as f32 + mean(a));
            let warped =
                [x[0] + 0.3 * x[1] + (0.4 * x[1]).sin(), x[1] + (0.3 * x[0]).sin(), x[2] * (1.0 + 0.02 * x[0])];
            centres.push(if element == Element::Simplices { warped } else { cell.map(|i| i as f32) });
        }
        let first_lumped = (neighbours.len() * fields) as u32;
        let n = first_lumped + lumped as u32;
        let mut pattern = Pattern { starts: vec![0], columns: Vec::new() };
        for mut row in neighbours {
            row.sort_unstable();
            row.dedup();
            for _ in 0..fields {
                let unknowns = row.iter().flat_map(|node| node * fields as u32..(node + 1) * fields as u32);
                pattern.columns.extend(unknowns.chain(first_lumped..n));
                pattern.starts.push(pattern.columns.len());
            }
        }
        for _ in 0..lumped {
            pattern.columns.extend(0..n);
            pattern.starts.push(pattern.columns.len());
        }
        let points: Vec<[f64; 3]> =
            lattice(counts).map(|at| from_fn(|a| at[a] as f64 / (cells[a] * degree).max(1) as f64)).collect();
        let on_face = |x: &[f64; 3]| (usize::from(periodic)..3).any(|a| cells[a] > 0 && x[a].fract() == 0.0);
        // The second field is free on half of the boundary, so that some nodes are only partly fixed.
        let is_fixed = |i: usize| points.get(i / fields).is_some_and(|x| on_face(x) && (i % fields != 1 || x[0] < 0.5));
        let fixed = (0..n as usize).map(|i| dirichlet && is_fixed(i)).collect();
        Mesh { shape, pattern, fixed, points, starts, nodes, widths: vec![[1.0; 3]; centres.len()], centres }
    }

    pub fn cells(&self) -> Cells<'_> {
        let Mesh { starts, nodes, centres, widths, .. } = self;
        Cells { starts, nodes, fields: self.shape.fields, centres, widths }
    }

    /// The row and column of each entry.
    pub fn entries(&self) -> impl Iterator<Item = (usize, usize)> {
        let Pattern { starts, columns } = &self.pattern;
        (0..self.fixed.len()).flat_map(move |i| columns[starts[i]..starts[i + 1]].iter().map(move |&j| (i, j as usize)))
    }

    /// A network with the given conductances, whose rows sum to `mass`. Fixed rows hold only a diagonal.
    pub fn network(&self, conductance: impl Fn(usize, usize) -> f64, mass: f64) -> Vec<f64> {
        let mut sums = vec![mass; self.fixed.len()];
        self.entries().filter(|(i, j)| i != j).for_each(|(i, j)| sums[i] += conductance(i, j));
        let value = |(i, j): (usize, usize)| match (i == j, self.fixed[i]) {
            (true, true) => 3.0 + mass.abs(),
            (true, false) => sums[i],
            (false, true) => 0.0,
            (false, false) => -conductance(i, j),
        };
        self.entries().map(value).collect()
    }

    /// Diffusion with a rough coefficient, and a flow along the first axis with the given cell Péclet number.
    pub fn transport(&self, peclet: f64, mass: f64) -> Vec<f64> {
        let k = random(self.fixed.len(), 1);
        let x = |i: usize| self.points.get(i / self.shape.fields).map_or(0.0, |x| x[0]);
        let flow = |i, j| if x(i) == x(j) { 0.0 } else { 0.5 * peclet * (x(i) - x(j)).signum() };
        self.network(|i, j| (k[i] + k[j]).exp() + flow(i, j), mass)
    }
}

pub fn random(count: usize, seed: u64) -> Vec<f64> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    (0..count).map(|_| rng.random_range(-1.0..1.0)).collect()
}
