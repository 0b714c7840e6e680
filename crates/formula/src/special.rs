//! Special functions that libm lacks, to full double precision, with NaN outside their domains.

/// The exponential integral E₁, the well function of Theis: its series below 1, and its continued
/// fraction above (Abramowitz and Stegun 5.1.11 and 5.1.22).
pub fn expint(x: f64) -> f64 {
    if x > 1.0 {
        let depth = 8 + (100.0 / x) as u32;
        let tail = (1..=depth).rev().map(f64::from).fold(0.0, |tail, k| k / (1.0 + k / (x + tail)));
        return (-x).exp() / (x + tail);
    }
    let series = (1..=20).rev().map(f64::from).fold(0.0, |rest, k| -x / k * (1.0 / k + rest));
    -std::f64::consts::EULER_GAMMA - x.ln() - series
}

/// The modified Bessel function K of the second kind, as ∫ exp(−x cosh s) cosh(order·s) ds over
/// s > 0. The trapezoid rule converges geometrically on that integrand.
pub fn bessel_k(order: f64, x: f64) -> f64 {
    if !(1e-300..750.0).contains(&x) {
        return if x >= 750.0 {
            0.0
        } else if x >= 0.0 {
            f64::INFINITY
        } else {
            f64::NAN
        };
    }
    let step = (0.6 / x.sqrt()).min(0.2);
    let last = ((1.0 + 42.0 / x).acosh() / step) as u32 + 1;
    let term = |s: f64| (-2.0 * x * (0.5 * s).sinh().powi(2)).exp() * (order * s).cosh();
    step * (-x).exp() * (0.5 + (1..=last).map(|k| term(f64::from(k) * step)).sum::<f64>())
}

/// The derivative of order `order + 1` of ln Γ: recurrence up to 20, then the asymptotic series
/// (Abramowitz and Stegun 6.4.6 and 6.4.11).
pub fn polygamma(order: i32, mut x: f64) -> f64 {
    const BERNOULLI: [f64; 6] = [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0];
    // Γ itself underflows long before this.
    if x < -200.0 {
        return f64::NAN;
    }
    let factorial = |n: i32| (1..=n).map(f64::from).product::<f64>();
    let mut sum = 0.0;
    while x < 20.0 {
        sum += factorial(order) / x.powi(order + 1);
        x += 1.0;
    }
    sum += if order == 0 { -x.ln() } else { factorial(order - 1) / x.powi(order) };
    sum += factorial(order) / (2.0 * x.powi(order + 1));
    for (k, bernoulli) in (1..).zip(BERNOULLI) {
        sum += bernoulli * factorial(2 * k + order - 1) / (factorial(2 * k) * x.powi(2 * k + order));
    }
    if order % 2 == 0 { -sum } else { sum }
}
