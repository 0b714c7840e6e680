//! Meshes against closed forms, and against files that Gmsh wrote.

mod files;
mod geometry;

use backsolve_mesh::{Mesh, Point, Shape, determinant};

/// Gauss's rule of four points on [0, 1].
const GAUSS: [(f64, f64); 4] = [
    (0.069_431_844_202_973_71, 0.173_927_422_568_726_93),
    (0.330_009_478_207_571_87, 0.326_072_577_431_273_07),
    (0.669_990_521_792_428_1, 0.326_072_577_431_273_07),
    (0.930_568_155_797_026_3, 0.173_927_422_568_726_93),
];

/// A rule on the unit cube, or collapsed onto the unit simplex.
fn rule(dimension: usize, simplex: bool) -> impl Iterator<Item = (Point, f64)> {
    (0..4usize.pow(dimension as u32)).map(move |index| {
        let (mut point, mut weight, mut room) = ([0.0; 3], 1.0, 1.0);
        for axis in 0..dimension {
            let (x, w) = GAUSS[index >> (2 * axis) & 3];
            (point[axis], weight) = (room * x, weight * room * w);
            room -= if simplex { point[axis] } else { 0.0 };
        }
        (point, weight)
    })
}

fn volume(mesh: &Mesh, counts: impl Fn(usize) -> bool) -> f64 {
    let cell_volume = |cell: usize| {
        let weighed = |(point, weight)| {
            let scale = determinant(mesh.map(cell, point).1);
            assert!(scale > 0.0);
            weight * scale
        };
        rule(mesh.dimension(), mesh.shape(cell).is_simplex()).map(weighed).sum::<f64>()
    };
    (0..mesh.cells()).filter(|&cell| counts(cell)).map(cell_volume).sum()
}

/// The integral over a group, or over the whole boundary, of a function of the position and the normal.
fn surface(mesh: &Mesh, group: Option<&str>, integrand: impl Fn(Point, Point) -> f64) -> f64 {
    let mut sum = 0.0;
    for facet in mesh.facets() {
        let groups = &mesh.boundaries()[facet.boundary as usize].groups;
        if group.is_none_or(|name| groups.iter().any(|&own| mesh.groups()[own] == name)) {
            let (cell, side) = (facet.cell as usize, usize::from(facet.side));
            let shape = mesh.shape(cell);
            for ([a, b, _], weight) in rule(mesh.dimension() - 1, shape == Shape::Tetrahedron) {
                let (position, normal, measure) = mesh.map_side(cell, side, shape.on_side(side, [a, b]));
                sum += weight * measure * integrand(position, normal);
            }
        }
    }
    sum
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= tolerance, "{found} is not within {tolerance} of {expected}");
}
