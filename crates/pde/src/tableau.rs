//! The implicit half of ARK4(3)6L[2]SA (Kennedy and Carpenter, 2003): an ESDIRK of order 4 and stage
//! order 2, L-stable and stiffly accurate, with an embedded method of order 3.

pub const STAGES: usize = 6;
pub const LAST: usize = STAGES - 1;
pub const DIAGONAL: f64 = 0.25;

/// The rows of the Butcher matrix, left of the diagonal. The last row gives the step.
pub const A: [&[f64]; STAGES] = [
    &[],
    &[0.25],
    &[8611.0 / 62500.0, -1743.0 / 31250.0],
    &[5012029.0 / 34652500.0, -654441.0 / 2922500.0, 174375.0 / 388108.0],
    &[15267082809.0 / 155376265600.0, -71443401.0 / 120774400.0, 730878875.0 / 902184768.0, 2285395.0 / 8070912.0],
    &[82889.0 / 524892.0, 0.0, 15625.0 / 83664.0, 69875.0 / 102672.0, -2260.0 / 8211.0],
];

pub const C: [f64; STAGES] = [0.0, 0.5, 0.332, 0.62, 0.85, 1.0];

/// The step's weights less those of the embedded method.
pub const ERROR: [f64; STAGES] = [
    A[LAST][0] - 4586570599.0 / 29645900160.0,
    0.0,
    A[LAST][2] - 178811875.0 / 945068544.0,
    A[LAST][3] - 814220225.0 / 1159782912.0,
    A[LAST][4] + 3700637.0 / 11593932.0,
    DIAGONAL - 61727.0 / 225920.0,
];

/// Dense output as a cubic in the fraction of the step, for the weight of each stage's state.
/// Weighting states, not rates, makes it hold for algebraic states too. These are the smallest
/// weights that meet the conditions of order 3 and the states at both ends.
const DENSE: [[f64; 4]; STAGES] = [
    [1.0, -5.202293915716494, 8.469978256725947, -4.267684341009453],
    [0.0, 5.063739228314674, -15.456667045629345, 10.392927817314671],
    [0.0, 6.40480591451412, -16.74868302865351, 10.343877114139389],
    [0.0, -6.068891285582199, 26.325875412756147, -20.256984127173947],
    [0.0, -2.012049072100283, 2.95095248254628, -0.938903410445997],
    [0.0, 1.814689130570179, -5.541456077745509, 4.72676694717533],
];

/// The combination of stage states that vanishes to order 3. It is as large as the dense output's error.
pub const DENSE_ERROR: [f64; STAGES] = [
    0.07496288471382069,
    0.6238073179023815,
    -0.527875574463741,
    0.11181790776403959,
    -0.5115764324904503,
    0.2288638965739494,
];

/// Weights of earlier stages' states that predict each stage, by a polynomial through the nearest ones.
/// The first implicit stage has none to go by, and extends the previous step.
pub const PREDICTORS: [&[f64]; STAGES] =
    [&[], &[1.0], &[0.336, 0.664], &through([0, 1, 2], 3), &through([0, 1, 3], 4), &through([2, 3, 4], 5)];

const fn through(stages: [usize; 3], target: usize) -> [f64; LAST] {
    let mut weights = [0.0; LAST];
    let mut k = 0;
    while k < 3 {
        let (own, a, b) = (C[stages[k]], C[stages[(k + 1) % 3]], C[stages[(k + 2) % 3]]);
        weights[stages[k]] = (C[target] - a) * (C[target] - b) / ((own - a) * (own - b));
        k += 1;
    }
    weights
}

/// The weights of the stages' states that give a derivative of this order in the fraction of the step.
pub fn dense(fraction: f64, order: usize) -> [f64; STAGES] {
    if order == 0 && fraction == 1.0 {
        return std::array::from_fn(|stage| f64::from(stage == LAST));
    }
    let falling = |power: usize| (power + 1 - order..=power).product::<usize>() as f64;
    let (mut weights, mut monomial) = ([0.0; STAGES], 1.0);
    for power in order..4 {
        let factor = falling(power) * monomial;
        weights.iter_mut().zip(&DENSE).for_each(|(weight, row)| *weight += factor * row[power]);
        monomial *= fraction;
    }
    weights
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lanes::dot;

    #[test]
    fn the_weights_meet_their_order_conditions() {
        let powers = |n: i32| C.map(|c| c.powi(n));
        let integrate = |f: [f64; STAGES]| -> [f64; STAGES] {
            std::array::from_fn(|i| if i == 0 { 0.0 } else { dot(A[i], &f) + DIAGONAL * f[i] })
        };
        let cubic = integrate(powers(2)).map(|value| 3.0 * value);
        for (power, states) in [(0, powers(0)), (1, integrate(powers(0))), (2, powers(2)), (3, powers(3)), (3, cubic)] {
            assert!((dot(&dense(0.3, 0), &states) - 0.3f64.powi(power)).abs() < 1e-12);
            assert!((dot(&dense(0.3, 1), &states) - f64::from(power) * 0.3f64.powi(power - 1)).abs() < 1e-12);
            assert!(dot(&DENSE_ERROR, &states).abs() < 1e-12);
        }
        assert!((integrate(powers(3))[LAST] - 0.25).abs() < 1e-12 && (integrate(cubic)[LAST] - 0.25).abs() < 1e-12);
        assert!((0..3).all(|power| dot(&ERROR, &powers(power)).abs() < 1e-12));
    }
}
