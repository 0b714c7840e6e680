use crate::{assert_near, surface, volume};
use backsolve_mesh::{Mesh, Parts, Point, Shape};
use rand::{Rng, SeedableRng};
use std::f64::consts::PI;

/// A quarter of a ring with radii 1 and 2, of unit height. The move mirrors it, so every cell must be turned.
fn ring(shape: Shape, count: usize, curved: bool) -> Mesh {
    let grid = Mesh::regular(shape, [count, count, 2], [[1.0, 2.0], [0.0, PI / 2.0], [0.0, 1.0]]);
    grid.moved(curved, |[r, angle, z]| [r * angle.sin(), r * angle.cos(), z]).unwrap()
}

#[test]
fn a_box_has_one_boundary_for_each_side() {
    for shape in Shape::ALL {
        let mesh = Mesh::regular(shape, [3, 2, 4], [[1.0, 3.0], [-1.0, 2.0], [0.0, 1.0]]);
        assert_near(volume(&mesh, |_| true), 6.0, 1e-12);
        assert_eq!(mesh.boundaries().len(), 2 * shape.dimension());
        for boundary in mesh.boundaries() {
            let side = boundary.end.unwrap();
            assert_eq!(boundary.groups, [side]);
            assert!(mesh.is_outer(side));
            assert_eq!(boundary.normal.unwrap()[side / 2], [-1.0, 1.0][side % 2]);
            assert_near(surface(&mesh, Some(&mesh.groups()[side]), |_, _| 1.0), [3.0, 2.0, 6.0][side / 2], 1e-12);
        }
    }
}

#[test]
fn straight_cells_follow_a_curve_at_second_order_and_curved_ones_at_fourth() {
    for shape in Shape::ALL {
        for (curved, order) in [(false, 2.0), (true, 4.0)] {
            let [coarse, fine] = [4, 8].map(|count| volume(&ring(shape, count, curved), |_| true) - 0.75 * PI);
            assert_near((coarse / fine).log2(), order, 0.15);
        }
    }
}

#[test]
fn refinement_keeps_the_domain_and_gives_a_valid_mesh() {
    for (shape, curved) in Shape::ALL.into_iter().flat_map(|shape| [(shape, false), (shape, true)]) {
        let mut parts = ring(shape, 2, curved).parts();
        parts.regions = vec![("a".into(), vec![0, 1]), ("b".into(), vec![1, 2, 1])];
        let coarse = Mesh::new(parts).unwrap();
        assert_eq!([0, 1, 2, 3].map(|cell| coarse.regions_of(cell)), [&[0][..], &[0, 1], &[1], &[]]);
        let fine = coarse.refined().refined();
        let measures = |mesh: &Mesh| {
            [volume(mesh, |cell| mesh.in_region(cell, 1)), surface(mesh, Some("right"), |at, normal| at[1] * normal[0])]
        };
        measures(&fine).into_iter().zip(measures(&coarse)).for_each(|(a, b)| assert_near(a, b, 1e-12));
        // The divergence theorem holds only if the facets are complete and face outward.
        assert_near(surface(&fine, None, |at, normal| at[0] * normal[0]), volume(&coarse, |_| true), 1e-12);
        let again: Mesh = serde_json::from_str(&serde_json::to_string(&fine).unwrap()).unwrap();
        let sides = |mesh: &Mesh| mesh.facets().iter().map(|facet| (facet.cell, facet.side)).collect::<Vec<_>>();
        assert_eq!(sides(&again), sides(&fine));
        assert!((0..fine.cells()).all(|cell| again.corners(cell) == fine.corners(cell)));
    }
}

#[test]
fn points_are_found_in_their_cells_even_far_from_the_origin() {
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    for (shape, curved) in Shape::ALL.into_iter().flat_map(|shape| [(shape, false), (shape, true)]) {
        let mesh = ring(shape, 3, curved).moved(curved, |[x, y, z]| [x + 5e5, y + 6e6, z]).unwrap();
        for _ in 0..200 {
            let cell = random.random_range(0..mesh.cells());
            let reference: Point = std::array::from_fn(|axis| {
                random.random_range(0.01..if shape.is_simplex() { 0.33 } else { 0.99 })
                    * f64::from(axis < shape.dimension())
            });
            let (found, at) = mesh.enclosing(mesh.map(cell, reference).0).unwrap();
            assert_eq!(found, cell);
            (0..3).for_each(|axis| assert_near(at[axis], reference[axis], 1e-7));
        }
        assert!(mesh.vertices().iter().all(|&vertex| mesh.locate(vertex).is_some()));
    }
}

#[test]
fn a_sensor_on_a_curved_wall_is_taken_in_but_not_one_beyond_a_flat_wall() {
    for shape in Shape::ALL {
        let mesh = ring(shape, 4, false);
        let at = |radius: f64| [radius * 0.6f64.sin(), radius * 0.6f64.cos(), 0.4];
        assert!(mesh.enclosing(at(2.0)).is_none());
        let (cell, reference) = mesh.locate(at(2.0)).unwrap();
        (0..2).for_each(|axis| assert_near(mesh.map(cell, reference).0[axis], at(2.0)[axis], 0.04));
        assert_eq!([2.001, 2.02].map(|radius| ring(shape, 4, true).locate(at(radius)).is_some()), [true, false]);
        assert!(mesh.locate([1.6, -0.001, 0.4]).is_some());
        for outside in [at(2.1), at(0.8), [1.6, -0.02, 0.4], [f64::NAN, 1.0, 0.4]] {
            assert!(mesh.locate(outside).is_none(), "{shape:?} {outside:?}");
        }
    }
}

#[test]
fn broken_meshes_are_named_for_their_fault() {
    let fault = |nodes: &[[f64; 2]], shape: Shape, corners: &[u32]| {
        let parts = Parts {
            nodes: nodes.iter().map(|&[x, y]| [x, y, 0.0]).collect(),
            shapes: vec![shape; corners.len() / shape.corners()],
            corners: corners.into(),
            ..Parts::default()
        };
        Mesh::new(parts).unwrap_err().message
    };
    let nodes = [[0.0, 0.0], [1.0, 0.0], [0.0, 1.0], [1.0, 1.0], [0.5, 0.5], [1.0, 0.0], [0.2, 0.2]];
    for (shape, corners, expected) in [
        (Shape::Triangle, &[0, 4, 3][..], "degenerate"),
        (Shape::Triangle, &[0, 1, 1], "degenerate"),
        (Shape::Triangle, &[0, 1, 2, 1, 2, 6], "folds over"),
        (Shape::Triangle, &[0, 1, 2, 1, 2, 6, 1, 2, 3], "share one side"),
        (Shape::Triangle, &[0, 1, 2, 5, 3, 2], "duplicate nodes"),
        (Shape::Triangle, &[0, 1, 2, 1, 3, 4, 4, 3, 2], "not conforming"),
        (Shape::Triangle, &[0, 1, 9], "a node that it lacks"),
        (Shape::Quadrilateral, &[0, 1, 2, 6], "inverted"),
    ] {
        let message = fault(&nodes, shape, corners);
        assert!(message.contains(expected), "{message}");
    }
    let sheet = Mesh::regular(Shape::Triangle, [2; 3], [[0.0, 1.0]; 3]);
    assert!(sheet.moved(false, |[x, y, _]| [x, y, x * y]).unwrap_err().message.contains("flat"));
}
