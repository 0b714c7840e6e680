//! Algebra in three dimensions.

use crate::Point;

#[inline]
pub fn difference(a: Point, b: Point) -> Point {
    [a[0] - b[0], a[1] - b[1], a[2] - b[2]]
}

/// `start + scale * direction`.
#[inline]
pub fn along(start: Point, scale: f64, direction: Point) -> Point {
    [start[0] + scale * direction[0], start[1] + scale * direction[1], start[2] + scale * direction[2]]
}

#[inline]
pub fn dot(a: Point, b: Point) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

#[inline]
pub fn length(a: Point) -> f64 {
    dot(a, a).sqrt()
}

#[inline]
pub fn cross(a: Point, b: Point) -> Point {
    [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
}

/// The determinant of a Jacobian.
#[inline]
pub fn determinant(rows: [Point; 3]) -> f64 {
    dot(rows[0], cross(rows[1], rows[2]))
}

/// Solves `rows * x = right` by Cramer's rule.
#[inline]
pub fn solve(rows: [Point; 3], right: Point) -> Point {
    let scale = 1.0 / determinant(rows);
    (0..3).fold([0.0; 3], |sum, k| along(sum, scale * right[k], cross(rows[(k + 1) % 3], rows[(k + 2) % 3])))
}

/// The smallest box round some points.
#[inline]
pub fn bounds(points: impl Iterator<Item = Point>) -> [[f64; 2]; 3] {
    let mut bounds = [[f64::INFINITY, f64::NEG_INFINITY]; 3];
    for point in points {
        for k in 0..3 {
            bounds[k] = [bounds[k][0].min(point[k]), bounds[k][1].max(point[k])];
        }
    }
    bounds
}

/// How far rounding may have moved a point: files hold about 16 digits, and meshers lose a few of them.
#[inline]
pub fn rounding(point: Point) -> f64 {
    1e-14 * length(point)
}
